"""Valid records with chosen scores, made from a real one."""

import json
import random
from pathlib import Path

from dbench.config.spec import RunSpec
from dbench.results.record import write_record
from dbench.results.row import update_row
from dbench.results.store import RunFolder

VERSION_1 = Path(__file__).parent / "fixtures" / "result-v1.json"
_TEXT = VERSION_1.read_text()

# Text that each format would act on if it were not escaped. All of it is harmless.
MARKUP = (
    '=1+1 <script>document.title="ran"</script><img src=x> [a](b) **c** _d_ | `e` $f$ & %g #h '
    "\\undefined{i} ^^5c ~ \x1b[31m\n# j \u202e \ud800 é 漢"
)


def record(model="dae", seed=0, scores=None, dataset="xyc", protocol="quick", failed=False, **changes):
    """`changes` name nested fields with `__` between, as in `training__steps=5`."""
    made = json.loads(_TEXT)
    made["seed"] = seed
    for section, name in (("model", model), ("dataset", dataset), ("protocol", protocol)):
        made[section]["name"] = name
    if scores is not None:
        made["scores"] = scores
    if failed:
        made |= {"status": "failed", "scores": {}, "metrics": {}, "timings": {}, "environment": {}}
        made["failure"] = {"step": 7, "cause": "the loss became nan"}
    for path, value in changes.items():
        *parents, last = path.split("__")
        place = made
        for key in parents:
            place = place[key]
        place[last] = value
    made["id"] = RunSpec.from_record(made).id
    return made


def seeds(model, values, score="dcimig", **changes):
    return [record(model, seed, {score: value}, **changes) for seed, value in enumerate(values)]


def noisy(model, count, level, **changes):
    """Every score of the real record, drawn around `level`."""
    generator = random.Random(f"{model} {level} {changes}")
    made = [record(model, seed, **changes) for seed in range(count)]
    for one in made:
        one["scores"] = {name: min(1, abs(generator.gauss(level, 0.06))) for name in one["scores"]}
        one["scores"]["mse"] /= 500
    return made


def store(out, records):
    """Write them where `dbench run` would. Returns the folder of the last one's row."""
    for one in records:
        path = RunFolder.of(RunSpec.from_record(one), out).record
        write_record(path, one)
    return path.parent.parent


def store_row(out, records, **sections):
    folder = store(out, records)
    update_row(folder, RunSpec.from_record(records[0]).configuration_id, **sections)
    return folder


def references(exact, random, version=1):
    metrics = {"dcimig": {"version": version, "settings": {"factor_mode": "binned", "bins": 10}}}
    return {"metrics": metrics, "exact": {"dcimig": exact}, "random": {"dcimig": random}}


def card(text="", settings_tried=None):
    return {"description": text, "authors": text, "source": text, "settings_tried": settings_tried}


def store_markup(out):
    """Records with MARKUP wherever a record can hold text."""
    about = {"higher_is_better": True, "range": [0, 1], "headline": True}
    metric = record()["metrics"]["dcimig"] | {"scores": {MARKUP: about}}
    shared = {"dataset": f"../../{MARKUP}", "protocol": MARKUP, "model__supervision": MARKUP}
    scored = {"metrics": {MARKUP: metric}, "environment__hardware": MARKUP, **shared}
    changed = {"model__overrides": {"dae.note": MARKUP}, "model__settings": {"note": MARKUP}}
    made = [record(MARKUP, seed, {MARKUP: seed / 10}, **scored) for seed in range(2)]
    made += [record(MARKUP, 2, failed=True, failure__cause=MARKUP, **shared)]
    made += [record("[dae]", seed, {MARKUP: 0.5 + seed / 10}, **scored) for seed in range(2)]
    made += [record("dae", seed, **changed) for seed in range(2)]
    for index, one in enumerate(made):
        configuration = RunSpec.from_record(one).configuration_id
        path = out / configuration / f"seed-{index}" / "result.json"
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(one))
        update_row(out / configuration, configuration, card=card(MARKUP))
    (out / "<b>[x](y) $_").mkdir()
    (out / "<b>[x](y) $_" / "result.json").write_text("{")


def store_study(out):
    """A small study that fills every part of a leaderboard."""
    from PIL import Image

    for dataset, drop in (("xy", 0), ("xycs", 0.2)):
        best = noisy("dae", 8, 0.9 - drop / 4, dataset=dataset)
        udr = {one["id"]: 0.5 + one["seed"] / 20 for one in best}
        folder = store_row(out, best, udr=udr, references=references(1.0, 0.01), card=card("The DAE.", 4))
        Image.radial_gradient("L").resize((240, 90)).save(folder / "traversal.png")
        Image.linear_gradient("L").resize((320, 40)).save(out / dataset / "examples.png")
        ablation = {"model__overrides": {"dae.euler": False}, "model__settings__euler": False}
        store(out, noisy("dae", 8, 0.7 - drop, dataset=dataset, **ablation))
        store(out, noisy("beta_vae", 8, 0.88 - drop * 3, dataset=dataset))
        store(
            out,
            [*noisy("vae", 7, 0.5 - drop * 2, dataset=dataset), record("vae", 7, None, dataset, failed=True)],
        )


def on_split(model, split, level, **changes):
    """Three seeds whose readout is `level` ± 0.01, on the held-out rows if there are any."""
    about = {"higher_is_better": True, "range": [None, 1], "headline": True}
    names = ["readout", "oos/readout"] if split else ["readout"]
    changes["metrics__readout"] = record()["metrics"]["dcimig"] | {"scores": dict.fromkeys(names, about)}
    if split:
        changes |= {"dataset__settings__split": split, "dataset__overrides": {"dataset.split": split}}
    return [
        record(model, seed, {"dcimig": 0.5, "readout": 0.99, names[-1]: level + (seed - 1) / 100}, **changes)
        for seed in range(3)
    ]


def store_splits(out):
    seen = {
        "s2_vae": {"model__supervision": "few_labels", "model__labels": 1000},
        "supervised": {"model__supervision": "all_labels", "model__labels": 5000},
    }
    for model, levels in {
        "dae": (0.9, 0.8, -0.4),
        "vae": (0.7, 0.6, 0.1),
        "s2_vae": (0.95, 0.94, 0.3),
        "supervised": (0.98, 0.97, 0.5),
    }.items():
        for split, level in zip((None, "random", "extrapolation"), levels, strict=True):
            store(out, on_split(model, split, level, **seen.get(model, {})))
