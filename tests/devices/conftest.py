import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

from tests.devices import simulator


@pytest.fixture(scope="session")
def simulated():
    """(function, *arguments) -> its result, from a process that has the simulated devices."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), simulator.install) as process:
        yield lambda function, *arguments: process.submit(function, *arguments).result()
