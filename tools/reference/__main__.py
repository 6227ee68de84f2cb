from reference.pages import PAGES, renewed

for page in PAGES:
    page.write_text(renewed(page), encoding="utf-8")
