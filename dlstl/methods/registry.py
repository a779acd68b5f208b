"""The methods. Classes that serve different tasks may share a name."""

from dlstl.errors import InputError, suggestion
from dlstl.methods.cfsm import CFSM
from dlstl.methods.dann import DANN
from dlstl.methods.method import Method
from dlstl.methods.mmd import MMD
from dlstl.methods.pretrain import Pretrain
from dlstl.methods.selftrain_classes import SelfTrainClasses
from dlstl.methods.selftrain_identities import SelfTrainIdentities
from dlstl.methods.transductive import Transductive
from dlstl.tasks.registry import TASKS, task_named

METHODS: tuple[type[Method], ...] = (
    SelfTrainClasses,
    SelfTrainIdentities,
    CFSM,
    Transductive,
    DANN,
    MMD,
    Pretrain,
)


def method_names() -> list[str]:
    return list(dict.fromkeys(method.name for method in METHODS))


def tasks_of(*methods: type[Method]) -> list[str]:
    return [name for name, task in TASKS.items() if any(method.serves(task) for method in methods)]


def method_for(name: str, task: str) -> type[Method]:
    named = [method for method in METHODS if method.name == name]
    if not named:
        names = method_names()
        raise InputError(f"There is no method {name}: choose {', '.join(names)}.{suggestion(name, names)}")
    for method in named:
        if method.serves(task_named(task)):
            return method
    raise InputError(f"The method {name} cannot do the task {task}, only {' and '.join(tasks_of(*named))}.")
