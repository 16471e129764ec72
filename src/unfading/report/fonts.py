"""Fonts for names in any script. A browser finds its own; PDF and PNG need these."""

from warnings import warn

from matplotlib import font_manager

from unfading.errors import some_of

USUAL = "DejaVu Sans"


def families_for(text: str) -> list[str]:
    """The usual font, and then installed ones that have the characters it lacks."""
    missing = {ord(each) for each in text if each.isprintable()}
    missing -= _characters(font_manager.findfont(USUAL))
    families = [USUAL]
    # Matplotlib's own list of fonts is not renewed when more are installed.
    files = sorted(font_manager.findSystemFonts()) if missing else []
    for file in sorted(files, key=lambda file: "regular" not in file.lower()):
        if missing and (found := missing & _characters(file)):
            font_manager.fontManager.addfont(file)
            families.append(font_manager.get_font(file).family_name)
            missing -= found
    if missing:
        warn(
            f"No installed font has {some_of(map(chr, sorted(missing)))}, so the figures' PDF and "
            "PNG files show boxes there. Install one, such as Noto, and run `unfading report`.",
            stacklevel=2,
        )
    return families


def _characters(file: str) -> set[int]:
    try:
        font = font_manager.get_font(file)
    except (RuntimeError, OSError):  # FreeType cannot read every font
        return set()
    return set(font.get_charmap()) if font.scalable else set()
