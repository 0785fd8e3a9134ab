"""Answers the flags of `celery worker` that `suisha worker` does not take."""

import typer

_BROADCASTS = "SQS carries no broadcasts. Use the dashboard and --health-port."
_PREFETCH = "The worker holds only what it can start within about a second."
_MANAGER = "Leave that to what starts the worker, such as systemd or a container."

_NOT_NEEDED = {
    "--without-gossip --without-mingle --without-heartbeat": (0, "The worker sends none of those."),
    "-E --task-events --events": (0, _BROADCASTS),
    "--heartbeat-interval": (1, _BROADCASTS),
    "--disable-prefetch": (0, _PREFETCH),
    "--prefetch-multiplier": (1, _PREFETCH),
    "-O --optimization": (1, "A task always goes to a process that is free."),
    "-n --hostname": (1, "A worker is known by its host and process id."),
    "-S --statedb": (1, "A store keeps cancellations."),
    "-s --schedule --schedule-filename": (1, "With --beat, the store keeps each entry's last run."),
    "--pool-start-method": (1, "The pool always forks."),
    "--no-color -C --quiet": (0, "Use the setting worker_log_color, and --loglevel."),
}
"""The worker starts in spite of these. Each has the number of values that it takes."""
_REFUSED = {
    "-A --app": "Write: suisha worker module:name",
    "-b": "Set broker_url in the app, or CELERY_BROKER_URL.",
    "--result-backend": "Set result_backend in the app, or CELERY_RESULT_BACKEND.",
    "--config --loader": "Give it to the app, or set CELERY_CONFIG_MODULE or CELERY_LOADER.",
    "--skip-checks": "Set CELERY_SKIP_CHECKS=1.",
    "--time-limit": "Set task_time_limit in the app.",
    "--soft-time-limit": "Set task_soft_time_limit in the app.",
    "--max-memory-per-child": "Set worker_max_memory_per_child in the app.",
    "--autoscale": "Give --concurrency, and scale the number of workers by the queue's depth.",
    "--purge --discard": "Run this first: suisha queues purge NAME",
    "-X --exclude-queues": "List the queues to serve with -Q.",
    "-I --include": "List the modules in the app's setting `include`.",
    "--scheduler": "Keep running `celery beat` with it, beside this worker.",
    "-f --logfile": "The log goes to standard error. Redirect that, or use setup_logging.",
    "-D --detach --pidfile --uid --gid --umask --executable --workdir": _MANAGER,
}


def answer(words: list[str]) -> tuple[list[str], list[str]]:
    """Returns the words that are not Celery's flags, and a note on each flag that is not needed.

    A flag that would change what the worker does is refused, with what to use instead.
    """
    others, notes, rest = [], [], iter(words)
    for word in rest:
        flag = word.partition("=")[0] if word.startswith("--") else word[:2]
        for flags, advice in _REFUSED.items():
            if flag in flags.split():
                raise typer.BadParameter(f"{flag} is a flag of Celery's worker. {advice}")
        found = [each for flags, each in _NOT_NEEDED.items() if flag in flags.split()]
        for values, reason in found:
            notes.append(f"{flag} has no effect here. {reason}")
            if values and flag == word:
                next(rest, None)
        others += [] if found else [word]
    return others, notes
