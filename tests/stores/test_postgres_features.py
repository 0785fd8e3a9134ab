"""Tests that ask for Redis only as a store that processes share, run through PgBouncer instead.

Those that use the `stored` fixture run on PostgreSQL where they are.
"""

import pytest

from tests.admin import test_records as records
from tests.worker import test_cron as cron
from tests.worker import test_fairness as fairness
from tests.worker import test_once as once

pytestmark = pytest.mark.slow


@pytest.fixture
def redis(pgbouncer):
    return pgbouncer


test_cron = cron.test_each_tick_fires_once_however_many_workers_run
test_once = once.test_five_thousand_messages_with_duplicates_take_effect_once_each
test_unique = once.test_unique_is_released_by_a_dead_letter_and_by_a_refused_send
test_rate = once.test_a_rate_uses_no_attempt_starves_nothing_and_does_not_spin
test_concurrency = fairness.test_a_busy_key_does_not_hold_up_another_on_its_own_queue
test_cancel = records.test_cancelling_from_elsewhere_stops_running_jobs
test_dead_worker = records.test_a_killed_workers_job_does_not_stay_processing
