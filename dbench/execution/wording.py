"""Runs, seeds and times, as messages name them."""

from collections.abc import Iterable, Mapping

from dbench.config.spec import RunSpec, plain


def row_title(spec: RunSpec) -> str:
    """The model and the dataset, each with what the user changed."""

    def changed(name: str, overrides: dict[str, object]) -> str:
        changes = ", ".join(f"{key}={value!r}" for key, value in overrides.items())
        return f"{name} ({changes})" if changes else name

    parts = (changed(section["name"], plain(section["overrides"])) for section in (spec.model, spec.dataset))
    return " on ".join(parts)


def full_title(spec: RunSpec) -> str:
    changes = ", ".join(f"{key}={value!r}" for key, value in plain(spec.protocol["overrides"]).items())
    return f"{row_title(spec)}, protocol {spec.protocol['name']}" + (
        f" (custom: {changes})" if changes else ""
    )


def run_title(spec: RunSpec) -> str:
    return f"{row_title(spec)}, seed {spec.seed}"


def seed_ranges(seeds: Iterable[int]) -> str:
    """Ranges and lists, as in 0-4,7."""
    spans: list[list[int]] = []
    for seed in sorted(seeds):
        if spans and seed == spans[-1][1] + 1:
            spans[-1][1] = seed
        else:
            spans.append([seed, seed])
    return ",".join(f"{first}-{last}" if last > first else str(first) for first, last in spans)


def named_values(values: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {value:.4g}" for name, value in values.items())


def duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 1.5 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.0f} seconds"
