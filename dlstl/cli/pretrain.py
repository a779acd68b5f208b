import dlstl
from dlstl.cli import options as o
from dlstl.cli.printing import print_result

EXAMPLE = "dlstl pretrain --source printed --out runs/printed"


def command(
    source: o.Sources,
    out: o.Out = None,
    split: o.ScoredSplit = None,
    ignore_cameras: o.IgnoreCameras = False,
    data_root: o.DataRoot = None,
    task: o.Task = None,
    backbone: o.Backbone = None,
    device: o.Device = "auto",
    seed: o.Seed = None,
    recipe: o.Recipe = None,
    settings: o.Set = None,
    smoke: o.Smoke = False,
    as_json: o.Json = False,
) -> None:
    """Train on the labelled source alone."""
    result = dlstl.pretrain(
        source,
        out=out,
        task=task,
        backbone=backbone,
        recipe=recipe,
        settings=settings or (),
        split=split,
        ignore_cameras=ignore_cameras,
        seed=seed,
        smoke=smoke,
        device=device,
        data_root=data_root,
    )
    print_result(result, as_json, trained=True)
