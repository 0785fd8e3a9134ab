"""Names each setting, bootstep and signal that a Celery app uses and that has no effect here."""

import weakref
from collections.abc import Iterator
from typing import Any

from celery import signals
from celery.app.defaults import DEFAULTS

_OBEYED = {
    "worker_concurrency",
    "worker_deduplicate_successful_tasks",
    "worker_disable_rate_limits",
    "worker_hijack_root_logger",
    "worker_log_color",
    "worker_log_datefmt",
    "worker_log_format",
    "worker_max_memory_per_child",
    "worker_max_tasks_per_child",
    "worker_pool",
    "worker_redirect_stdouts",
    "worker_redirect_stdouts_level",
    "worker_task_log_datefmt",
    "worker_task_log_format",
}
_PREFETCH = "The worker holds only what it can start within about a second."
_BROADCASTS = "It needs broadcasts, which SQS does not carry. Use the dashboard and --health-port."
_OWN_WORKER = "It belongs to Celery's own worker."
_REASONS = {
    "prefetch": _PREFETCH,
    "eta_task_limit": "An eta waits in SQS, not in the worker.",
    "event": _BROADCASTS,
    "control": _BROADCASTS,
    "state_db": "A store keeps cancellations.",
    "shutdown": "Use --grace.",
    "priority": "SQS has no priorities. Use separate queues.",
    "broker_connection": "The worker keeps trying to reach SQS, however long that takes.",
    "autoscaler": "Scale the number of workers instead.",
}
_UNUSED_PREFIXES = ("worker_", "event_", "control_", "broker_heartbeat", "broker_connection_")
_TRANSPORT_OPTIONS = {
    "polling_interval": "The worker polls again as soon as it has room.",
    "client-config": "It applies only to what Celery sends, not to the worker's own requests.",
    "supports_fanout": "Subscribe the queue to its topic with: suisha queues subscribe",
    "sts_token_timeout": "The role is assumed again before it expires.",
}
_NEVER_SENT = {
    "heartbeat_sent": _BROADCASTS,
    "task_rejected": "An unreadable message is dead-lettered. Use `suisha dead watch`.",
    "task_unknown": "An unknown task waits, and is then dead-lettered. Use `suisha dead watch`.",
    "worker_before_create_process": _OWN_WORKER,
    "beat_embedded_init": "Use beat_init.",
    "eventlet_pool_started": _OWN_WORKER,
    "eventlet_pool_preshutdown": _OWN_WORKER,
    "eventlet_pool_postshutdown": _OWN_WORKER,
    "eventlet_pool_apply": _OWN_WORKER,
}
_NEEDS_PROCESSES = "It needs --pool processes."


def unused(app: Any, pool: str, flag_limits_tasks: bool) -> Iterator[tuple[str, str]]:
    """Yields what has no effect, each with the reason or with what to use."""
    conf, tasks = app.conf, app.tasks.values()
    for name, default in DEFAULTS.items():
        is_unused = name.startswith(_UNUSED_PREFIXES) or name.endswith("_priority")
        if is_unused and name not in _OBEYED and _is_set(conf, name, default):
            reasons = (reason for word, reason in _REASONS.items() if word in name)
            yield f"The setting {name}", next(reasons, _OWN_WORKER)
    for name in sorted(_TRANSPORT_OPTIONS.keys() & (conf.broker_transport_options or {})):
        yield f"The transport option {name}", _TRANSPORT_OPTIONS[name]
    for step in [*app.steps["worker"], *app.steps["consumer"]]:
        yield f"The bootstep {getattr(step, '__name__', step)}", _OWN_WORKER
    for task in tasks:
        if task.Strategy != "celery.worker.strategy:default":
            yield f"The Strategy of task {task.name}", "Serve its queue with Celery's own worker."
    never_sent = dict(_NEVER_SENT)
    if pool != "prefork":
        yield from ((what, _NEEDS_PROCESSES) for what in _for_processes(app, flag_limits_tasks))
        never_sent["worker_process_shutdown"] = _NEEDS_PROCESSES
    if pool == "threads":
        never_sent["worker_process_init"] = f"{_NEEDS_PROCESSES} Or use worker_init."
    for name, reason in never_sent.items():
        if _has_receivers(getattr(signals, name, None)):
            yield f"The signal {name}", reason


def _for_processes(app: Any, flag_limits_tasks: bool) -> Iterator[str]:
    if flag_limits_tasks:
        yield "--max-tasks-per-child"
    for name in ("worker_max_tasks_per_child", "worker_max_memory_per_child"):
        if app.conf[name]:
            yield f"The setting {name}"
    for limit in ("time_limit", "soft_time_limit"):
        if app.conf[f"task_{limit}"]:
            yield f"The setting task_{limit}"
        elif names := [name for name, task in app.tasks.items() if getattr(task, limit)]:
            yield f"The {limit} of {', '.join(names)}"


def _is_set(conf: Any, name: str, default: object) -> bool:
    """Turning off what this worker does not do anyway is not worth a word."""
    value = conf.get(name)
    return value is not False and value is not None and (value != default or name in conf.changes)


def _has_receivers(signal: Any) -> bool:
    """Celery's own, which its Django fixup connects, do not count."""
    held = [each for _, each in getattr(signal, "receivers", ())]
    receivers = [each() if isinstance(each, weakref.ReferenceType) else each for each in held]
    return any(each and not str(each.__module__).startswith("celery.") for each in receivers)
