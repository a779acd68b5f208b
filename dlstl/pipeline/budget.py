"""`--minutes`: cutting the net, the image size and the schedule down to a time budget, by this device's speed."""

import json
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import torch

from dlstl.data.cache import digest_of
from dlstl.data.store import cache_folder
from dlstl.engine.device import describe
from dlstl.engine.speed import Speed, measure_speed
from dlstl.methods.method import Method
from dlstl.models.small_nets import SMALL_NETS
from dlstl.progress import log
from dlstl.recipes.load import assignments, flattened, merged
from dlstl.recipes.presets import ENCODER, LIGHT_ENCODER, Preset
from dlstl.recipes.settings import Config, Schedule
from dlstl.runs.atomic import write

_LIGHTER = {
    ENCODER: LIGHT_ENCODER,
    "medium": "small",
    "resnet50.tv_in1k": "resnet18.tv_in1k",
    "vit_base_patch14_dinov2.lvd142m": "vit_small_patch14_dinov2.lvd142m",
}
_SHARES = [0.9**power for power in range(45)]  # of the schedule
_FAIR_SHARE = 0.3  # below this, a cheaper net with more steps is preferred
_FEWEST_ROUNDS = 3
_OVERHEAD = 1.15  # graphs, checkpoints and loading batches, which are not timed
_STATISTICS_ROWS = 1024  # that `update_bn_stats` reads


@dataclass(frozen=True)
class Workload:
    source: int  # training rows
    target: int  # rows to adapt to
    scored: int  # rows that the finished model and its baseline embed, together
    width: int | None  # of the embeddings, if the rows are not images


def within_budget(
    config: Config, method: type[Method], fixed: Collection[str], workload: Workload, device: torch.device
) -> tuple[Config, Preset]:
    """The costliest config that should take at most `config.minutes`. The settings named in `fixed` are the user's."""
    nets = list(_cheaper_nets(config, fixed))
    for net in nets:
        speed = _speed(net, workload, device)
        shares = [share for share in _SHARES if share >= _FAIR_SHARE or net is nets[-1]]
        for chosen in (_shortened(net, share, fixed, workload) for share in shares):
            minutes = _seconds(chosen, method, workload, speed) / 60
            if minutes <= config.minutes:
                break
        if minutes <= config.minutes:
            break
    else:
        log.warning("--minutes %g is too little: the shortest run takes about %.1f minutes.", config.minutes, minutes)
    before, after = flattened(config.model_dump()), flattened(chosen.model_dump())
    changes = ", ".join(f"{key}={value}" for key, value in after.items() if value != before[key]) or "no change"
    why = f"At the measured speed, the run should take about {minutes:.1f} minutes, with {changes}."
    log.info("%s", why)
    return chosen, Preset("minutes", why)


def _changed(config: Config, changes: dict[str, object], fixed: Collection[str]) -> Config:
    free = assignments({key: value for key, value in changes.items() if key not in fixed})
    return Config.model_validate(merged(config.model_dump(), free))


def _cheaper_nets(config: Config, fixed: Collection[str]) -> Iterator[Config]:
    """The config's own, then a lighter backbone, then that on smaller images."""
    yield config
    if (
        config.model.backbone in _LIGHTER
        and "model.backbone" not in fixed
        and not (config.model.weights or config.classes)
    ):
        yield (config := _changed(config, {"model.backbone": _LIGHTER[config.model.backbone]}, fixed))
    if not config.model.frozen and config.model.backbone not in SMALL_NETS and "model.size" not in fixed:
        for scale in (0.75, 0.5):
            yield _changed(config, {"model.size": [max(16, round(scale * side)) for side in config.model.size]}, fixed)


def _shortened(config: Config, share: float, fixed: Collection[str], workload: Workload) -> Config:
    """With about `share` of each stage's steps: fewer rounds first, and then shorter ones."""
    if config.model.frozen and workload.width is None:  # nearly all of the time is embedding, which this cannot cut
        return config
    changes: dict[str, object] = {}
    for stage, rows in ("pretrain", workload.source), ("adapt", workload.target):
        schedule: Schedule = getattr(config, stage)
        rounds = max(min(_FEWEST_ROUNDS, schedule.rounds), math.ceil(share * schedule.rounds))
        rounds = schedule.rounds if f"{stage}.rounds" in fixed else rounds
        steps = math.ceil(share * schedule.steps_for(rows) * schedule.rounds / rounds)
        changes |= {f"{stage}.rounds": rounds} | ({f"{stage}.steps": steps} if steps < schedule.steps_for(rows) else {})
    return _changed(config, changes, fixed)


def _seconds(config: Config, method: type[Method], workload: Workload, speed: Speed) -> float:
    """As if nothing were cached, so that the plan does not depend on what ran before."""
    pretrain, adapt = config.pretrain, config.adapt

    def rounds(schedule: Schedule) -> float:
        """An early round counts by its pixels."""
        pixels = math.prod(schedule.early_size(config.model.size)) / math.prod(config.model.size)
        return schedule.rounds - speed.takes_any_size * schedule.early_rounds * (1 - pixels)

    trained = rounds(pretrain) * pretrain.steps_for(workload.source) * min(pretrain.batch, workload.source)
    trained *= method.needs_pretraining(config)
    embedded: float = workload.scored
    if method.stage == "adapt":
        batch = min(adapt.batch, workload.target)
        trained += rounds(adapt) * adapt.steps_for(workload.target) * batch * method.passes(config)
        each_round = method.rows_embedded(config, workload.target) + min(_STATISTICS_ROWS, workload.target)
        embedded += rounds(adapt) * each_round
    if config.model.aligned:
        trained = 0
    if config.model.frozen:
        embedded = workload.source + max(workload.target, workload.scored // 2)
    return _OVERHEAD * (trained * speed.training + embedded * speed.embedding)


def _speed(config: Config, workload: Workload, device: torch.device) -> Speed:
    """Measured once for each command, so that giving it again makes the same plan, and so resumes the same run."""
    settings = config.model_dump(mode="json", exclude={"seed", "pretrain_seed"})
    file = cache_folder("speeds") / f"{digest_of(settings, repr(workload), describe(device))}.json"
    if file.exists():
        return Speed(*json.loads(file.read_bytes()))
    speed = measure_speed(config, workload.width, device)
    write(file, json.dumps(speed))
    return speed
