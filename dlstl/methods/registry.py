"""The methods by name, and the class that serves each task."""

from dlstl.errors import InputError, suggestion
from dlstl.methods.cfsm import CFSM
from dlstl.methods.method import Method
from dlstl.methods.pretrain import Pretrain
from dlstl.methods.selftrain_classes import SelfTrainClasses
from dlstl.methods.selftrain_identities import SelfTrainIdentities
from dlstl.methods.transductive import Transductive

METHODS: dict[str, dict[str, type[Method]]] = {
    "selftrain": {"classify": SelfTrainClasses, "few-shot": SelfTrainClasses, "retrieve": SelfTrainIdentities},
    "cfsm": {"classify": CFSM, "few-shot": CFSM, "retrieve": CFSM},
    "transductive": {"classify": Transductive},
    "source-only": {"classify": Pretrain, "few-shot": Pretrain, "retrieve": Pretrain},
}


def method_for(name: str, task: str) -> type[Method]:
    if name not in METHODS:
        raise InputError(f"There is no method {name}: choose {', '.join(METHODS)}.{suggestion(name, METHODS)}")
    if task not in METHODS[name]:
        raise InputError(f"The method {name} cannot do the task {task}, only {' and '.join(METHODS[name])}.")
    return METHODS[name][task]
