"""The fonts for a text. Left to choose, a browser draws some Indic letters as boxes."""

from fontTools import unicodedata

#: Where Noto's name for a script is not Unicode's.
_NOTO_NAMES = {
    "Arab": ("Naskh Arabic", "Sans Arabic"),
    "Hang": ("Sans CJK KR", "Sans KR"),
    "Hira": ("Sans CJK JP", "Sans JP"),
    "Kana": ("Sans CJK JP", "Sans JP"),
    "Hmnp": ("Serif NP Hmong", "Serif Hmong Nyiakeng"),
    "Merc": ("Sans Meroitic",),
    "Mero": ("Sans Meroitic",),
    "Nkoo": ("Sans NKo",),
    "Phag": ("Sans PhagsPa",),
}
# Every sans-serif font has the first three. Han has other shapes in each country that uses it.
_UNNAMED = {"Latn", "Grek", "Cyrl", "Hani", "Bopo", "Brai", "Zyyy", "Zinh", "Zzzz"}


def font_family(text: str) -> str:
    """CSS that names the Noto font of each script in `text`. Those not installed are skipped."""
    scripts = sorted(set(map(unicodedata.script, set(text))) - _UNNAMED)
    names = [
        f"'Noto {name}'"
        for code in scripts
        for name in _NOTO_NAMES.get(code)
        or (f"{kind} {unicodedata.script_name(code)}" for kind in ("Sans", "Serif"))
    ]
    return f"font-family:{','.join([*names, 'sans-serif'])}"
