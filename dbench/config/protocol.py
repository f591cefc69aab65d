"""What a protocol fixes for every model alike: the networks, the budget, the observation and the scoring."""

from collections.abc import Mapping
from typing import Any

from dbench.config.layers import Layer, Scopes, Values, built_in_layer
from dbench.config.spec import Evaluation, NetworkChoice, RunSpec, Training
from dbench.hashing import plain
from dbench.registry import NETWORKS
from dbench.settings import resolve_settings

# The other training settings are a method's own.
FIXED_TRAINING = ("steps", "batch_size", "validate_every", "components", "reconstruction")


def protocol_layers(dataset: str, protocol: str) -> list[Layer]:
    return [built_in_layer("datasets", dataset), built_in_layer("protocols", protocol)]


def protocol_values(dataset: str, protocol: str) -> Values:
    """What a dataset and a protocol bind, before any model or user has a say."""
    return Scopes("", dataset, protocol).values(protocol_layers(dataset, protocol))


def shared_sections(values: Values, complete: bool = False) -> dict[str, Any]:
    """The sections of a RunSpec that hold what a protocol fixes. `complete` is as for `resolve_settings`."""
    choice = resolve_settings("networks", NetworkChoice, values["networks"])
    family = NETWORKS.get(choice["family"])
    layout = resolve_settings(
        family.name, family.target, values[family.name], complete=complete, recorded=True
    )
    return {
        "networks": {**family.code, "latent_size": choice["latent_size"], "settings": layout},
        "training": resolve_settings("training", Training, values["training"], complete=complete),
        "evaluation": {"rows": resolve_settings("evaluation", Evaluation, values["evaluation"])["rows"]},
    }


def conditions(sections: Mapping[str, Any]) -> dict[str, Any]:
    """What a protocol fixes, by gin name, as the sections of a record or a RunSpec have it."""
    networks, training = sections["networks"], sections["training"]
    return {
        "networks.family": networks["name"],
        "networks.latent_size": networks["latent_size"],
        **{f"{networks['name']}.{name}": value for name, value in networks["settings"].items()},
        **{f"training.{name}": training[name] for name in FIXED_TRAINING if name in training},
        "evaluation.rows": sections["evaluation"]["rows"],
    }


def departures(spec: RunSpec) -> list[str]:
    """The settings in which a run differs from its protocol, whatever it says of itself.

    A latent size that follows from the data is not looked at.
    """
    stored = conditions(spec.sections())
    fixed = plain(conditions(shared_sections(protocol_values(spec.dataset["name"], spec.protocol["name"]))))
    fixed["networks.latent_size"] = fixed["networks.latent_size"] or stored["networks.latent_size"]
    differing = [name for name in fixed | stored if fixed.get(name) != stored.get(name)]
    return list(dict.fromkeys([*differing, *spec.evaluation["overrides"]]))
