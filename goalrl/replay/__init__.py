"""Raw episodes, and the relabelled transitions drawn from them."""
