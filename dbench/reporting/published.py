"""What we take from papers: their figures as printed, and the scores and datasets that they compare."""

import csv
from functools import cache
from importlib.resources import files

# The supervised scores that Cha and Thiyagalingam add up to choose among 20 seeds, and compare in their Table 1.
PAPER_SCORES = ("z_diff", "z_min_var", "dci_rf/disentanglement", "jemmig", "dcimig")
# A dataset, a harder one that extends it, and what that adds. The overview shows each model's change.
DATASET_PAIRS = [("xy", "xycs", "colour and shape")]
ABOUT = ("source", "place", "dataset", "model", "note")  # the other columns of published.csv are scores
# The `source` of published.csv -> citation, and how to read its figures.
SOURCES = {
    "cha": (
        "Cha and Thiyagalingam, Learning Disentanglement in Autoencoders through Euler Encoding (review version)",
        "The best of 20 seeds, chosen with the labels: read these against our best of n, not our means. "
        "The paper's GF scores are on an unknown scale and are left out.",
    ),
    "lachapelle": (
        "Lachapelle et al., Additive Decoders (2023)",
        "Mean ± standard error of 10 seeds. The paper's caption describes its RMSE as a mean squared error.",
    ),
    "yang": (
        "Yang et al., EncDiff (2024, arXiv 2402.09712)",
        "Means over runs, with standard deviations. Networks, training and scoring follow that paper's set-up, "
        "which is none of our protocols.",
    ),
}


@cache
def entries() -> list[dict[str, str]]:
    text = files("dbench.reporting").joinpath("published.csv").read_text(encoding="utf-8")
    return list(csv.DictReader(text.splitlines()))
