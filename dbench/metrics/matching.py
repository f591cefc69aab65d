"""Latent matching scores, from 0 to 100 (Lachapelle et al., 2023).

Every pair of a factor block and a code block gets a score, and the best one-to-one assignment is averaged
over the factor blocks. A factor block with no partner counts 0; spare codes go unused.
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.stats import rankdata
from sklearn.tree import DecisionTreeRegressor

from dbench.metrics.columns import Floats, correlations, r_squared, unit_scale
from dbench.metrics.contract import NotApplicable, Score, register_metric
from dbench.metrics.fitting import draw_seed
from dbench.metrics.representation import MaxRows, Representation
from dbench.metrics.validation import Blocks
from dbench.settings import PositiveInt

Block = tuple[int, ...]

MAX_SEARCHED_CODES = 12
MAX_SEARCHED_TREES = 1_000
_MOST_BY_CHANCE = 15
_MOST_SHARE_BY_CHANCE = 0.4


@register_metric("lms_spearman", version=2, range=(0, 100))
def lms_spearman(representation: Representation, rng: np.random.Generator) -> Score:
    """Mean absolute Spearman correlation of factors with their best-matched codes, times 100."""
    return _match_columns(representation, lambda table: rankdata(table, axis=0))


@register_metric("lms_pearson", version=2, range=(0, 100))
def lms_pearson(representation: Representation, rng: np.random.Generator) -> Score:
    """Mean correlation coefficient (MCC): as lms_spearman, with Pearson's correlation."""
    return _match_columns(representation, lambda table: table)


@register_metric("lms_tree", version=2, range=(0, 100))
def lms_tree(
    representation: Representation,
    rng: np.random.Generator,
    *,
    depth: PositiveInt = 10,
    max_rows: MaxRows = 15_000,
) -> Score:
    """How well one block of codes predicts each block of factors: a tree's held-out R^2, times 100.

    Without factor blocks, each factor is one. Without code blocks, the best grouping is searched for.
    """
    sample = representation.sample(max_rows)
    fit, test = sample.fit_rows, sample.test_rows
    codes = unit_scale(sample.codes) * sample.live
    tree = DecisionTreeRegressor(max_depth=depth, random_state=draw_seed(rng))

    def score_pair(factor_block: Block, code_block: Block) -> float:
        inputs, targets = codes[:, code_block], sample.factors[:, factor_block]
        # One scale for the whole block, which leaves the tree as it is and keeps its sums precise.
        targets = (targets - targets.min(axis=0)) / (np.ptp(targets, axis=0).max() or 1)
        prediction = tree.fit(inputs[fit], targets[fit]).predict(inputs[test]).reshape(len(test), -1)
        return 100 * max(0.0, float(r_squared(targets[test], prediction).mean()))

    factor_blocks = sample.factor_blocks or _singletons(sample.n_factors)
    code_blocks = sample.code_blocks
    if code_blocks is None and all(len(block) == 1 for block in factor_blocks):
        code_blocks = _singletons(sample.n_codes)
    elif code_blocks is None:
        code_blocks = _search_blocks(factor_blocks, np.flatnonzero(sample.live).tolist(), score_pair)
    matrix = np.array([[score_pair(block, partner) for partner in code_blocks] for block in factor_blocks])
    per_block, partners = _assign(matrix)
    details = {
        "factor_blocks": factor_blocks,
        "code_blocks": code_blocks,
        "block_matrix": matrix,
        "per_block": per_block,
        "partners": partners,
    }
    return Score(per_block.mean(), details, rows=len(sample))


def _singletons(count: int) -> Blocks:
    return tuple((column,) for column in range(count))


def _match_columns(representation: Representation, prepare: Callable[[Floats], Floats]) -> Score:
    """Where unrelated rows would match well too, codes are chosen on the fit rows and measured on the test rows."""
    factors, codes = prepare(representation.factors), prepare(representation.codes)
    matrix, notices = 100 * np.abs(correlations(factors, codes)), []
    per_factor, partners = _assign(matrix)
    unpaired = np.random.default_rng(0).permutation(factors)
    chance = _assign(100 * np.abs(correlations(unpaired, codes)))[0].mean()
    if representation.sparse_categories or chance > max(
        _MOST_BY_CHANCE, _MOST_SHARE_BY_CHANCE * per_factor.mean()
    ):
        once = representation.distinct()
        factors, codes = prepare(once.factors), prepare(once.codes)
        fitted, tested = (
            correlations(factors[rows], codes[rows]) for rows in (once.fit_rows, once.test_rows)
        )
        matrix, partners = 100 * np.maximum(np.sign(fitted) * tested, 0), _assign(np.abs(fitted))[1]
        per_factor = np.array(
            [0 if one is None else row[one] for row, one in zip(matrix, partners, strict=True)]
        )
        notices.append(
            "is tested on held-out rows, as these are so few that codes match the factors by chance."
        )
    return Score(
        per_factor.mean(), {"matrix": matrix, "per_factor": per_factor, "partners": partners}, None, notices
    )


def _assign(matrix: Floats) -> tuple[Floats, list[int | None]]:
    """Each row's value and column under the best assignment."""
    rows, columns = linear_sum_assignment(matrix, maximize=True)
    values = np.zeros(len(matrix))
    values[rows] = matrix[rows, columns]
    partner = dict(zip(rows.tolist(), columns.tolist(), strict=True))
    return values, [partner.get(row) for row in range(len(matrix))]


def _search_blocks(
    factor_blocks: Blocks, codes: Sequence[int], score_pair: Callable[[Block, Block], float]
) -> Blocks:
    """The best disjoint code blocks with the sizes of the factor blocks, or smaller if codes are too few."""
    wanted = Counter(map(len, factor_blocks))
    if len(codes) < sum(wanted.elements()):
        wanted = Counter(dict.fromkeys(range(1, max(wanted) + 1), len(factor_blocks)))
    trees = len(factor_blocks) * sum(math.comb(len(codes), size) for size in wanted)
    if len(codes) > MAX_SEARCHED_CODES or trees > MAX_SEARCHED_TREES:
        raise NotApplicable(
            f"searches for code blocks among at most {MAX_SEARCHED_CODES} live codes with at most "
            f"{MAX_SEARCHED_TREES:,} trees, and here {len(codes):,} codes would take {trees:,}; "
            "declare the code blocks instead"
        )
    # For each choice of codes and block sizes given away so far, the best total and the blocks that reach it.
    best: dict[tuple[frozenset[int], Block], tuple[float, Blocks]] = {(frozenset(), ()): (0.0, ())}
    for block in factor_blocks:
        earlier = list(best.items())
        for partner in itertools.chain(*(itertools.combinations(codes, size) for size in wanted)):
            value, size = score_pair(block, partner), len(partner)
            for (used, sizes), (total, chosen) in earlier:
                if used.isdisjoint(partner) and sizes.count(size) < wanted[size]:
                    state = used.union(partner), tuple(sorted((*sizes, size)))
                    best[state] = max(best.get(state, (0.0, ())), (total + value, (*chosen, partner)))
    return max(best.values())[1]
