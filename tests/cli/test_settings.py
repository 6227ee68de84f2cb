import pytest

import goalrl
from goalrl.cli.options import parse_setting


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("FALSE", False),
        ("True", True),
        (".5", 0.5),
        ("-.5", -0.5),
        ("5.", 5.0),
        ("1e-3", 0.001),
        ("3", 3),
        ("(1, 2)", [1, 2]),
        ("[.5, True]", [0.5, True]),
        ("Infinity", float("inf")),
        ("dense", "dense"),
        ("3#4.xml", "3#4.xml"),
        ('"None"', "None"),
        ("'1'", "1"),
    ],
)
def test_a_value_keeps_its_type(text, value):
    assert repr(parse_setting(f"env.kwargs.flag={text}")[1]) == repr(value)


@pytest.mark.parametrize(
    "text", ["None", "null", "no", "OFF", "0,5", "False,", "1/2", "5%", "007", ""]
)
def test_text_that_is_likely_meant_as_something_else_is_refused(text):
    with pytest.raises(goalrl.InputError, match="would be passed as text"):
        parse_setting(f"env.kwargs.flag={text}")
