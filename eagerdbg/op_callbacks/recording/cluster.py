"""Finds out whether this process is one worker of several."""

import hashlib
import json
import os
from dataclasses import dataclass

import tensorflow as tf


@dataclass(frozen=True)
class Member:
    #: The same for all workers of one cluster.
    cluster: str
    #: Such as "worker:1".
    name: str


def member() -> Member | None:
    resolver = tf.distribute.get_strategy().cluster_resolver
    if resolver is None and "TF_CONFIG" in os.environ:
        try:
            resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
        except (ValueError, TypeError, AttributeError):  # Then no strategy can be using it either.
            return None
    if resolver is None or not resolver.task_type or not (jobs := resolver.cluster_spec().as_dict()):
        return None
    digest = hashlib.sha256(json.dumps(jobs, sort_keys=True).encode()).hexdigest()
    return Member(digest[:8], f"{resolver.task_type}:{resolver.task_id}")
