from contextlib import AbstractContextManager

import matplotlib.style

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")


def paper_style() -> AbstractContextManager[None]:
    return matplotlib.style.context(
        ["default", {"text.parse_math": False, "font.size": 8, "savefig.dpi": 200}]
    )
