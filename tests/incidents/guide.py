"""The commands that a page of the manual shows, and what it says that they print."""

import re

from programs import REPOSITORY


def examples_in(page: str, heading: str = "") -> list[tuple[str, str]]:
    """Each `host#` line of that section, with the output below it."""
    text = (REPOSITORY / page).read_text()
    section = text.split(f"\n## {heading}")[1].split("\n## ")[0] if heading else text
    return re.findall(r"^host# (.*)\n((?:(?!host# |```).*\n)*)", section, re.M)


def gist(output: str) -> list[str]:
    """The verdict, and the first sentence of the first problem, without their figures."""
    sentences = " ".join([*output.split(), ""]).split(". ")
    return [re.sub(r"~?\d[\d.:,-]*", "N", sentence) for sentence in sentences[:2]]
