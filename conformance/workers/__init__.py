"""Processes that run other people's kernels, and can be killed outright."""

from opcheck.conformance.toolchains.tracing import Watch
from opcheck.conformance.workers.cluster import connect
from opcheck.conformance.workers.implementation import Impl
from opcheck.conformance.workers.process import WorkerError, preload, stop_all
from opcheck.conformance.workers.supervisor import Supervisor
from opcheck.conformance.workers.trees import BaseTree, Imports, is_projects_own
