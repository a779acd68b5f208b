"""The verbs: the only place that wires the other parts together."""
