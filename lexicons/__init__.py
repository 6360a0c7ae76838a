"""The shipped word lists, installed as `rhotl.wordlists`."""
