"""One rank: an ordinary session, inside a process group."""

import datetime
import faulthandler
import os
import signal
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from perfbot.protocol import Count, Finish, Finished, FirstCall, Join, Reply, Request, SetUp, TakeTurn
from perfbot.runtime import contention
from perfbot.worker import rank_devices
from perfbot.worker.cases import Case
from perfbot.worker.session import Session

# Makes a rank write its stack to a file, even from inside a call that never returns.
WHERE_SIGNAL = signal.SIGUSR2
# The controller has the time limit, and a rank is stopped for as long as the other side runs.
NO_TIMEOUT = datetime.timedelta(days=7)


class Member(Session):
    def __init__(self, case: Case, place: Join) -> None:
        super().__init__(replace(case, device=place.devices[place.rank]))
        self.place = place
        stack = os.open(f"{place.folder}/stack{place.rank}", os.O_WRONLY | os.O_CREAT)
        faulthandler.register(WHERE_SIGNAL, stack, all_threads=False)

    def answer(self, request: Request[Any]) -> Reply:
        import torch.distributed as distributed

        match request:
            case SetUp():
                self._join_group()
            case TakeTurn():
                # Otherwise the first sample would include waiting for the last rank to wake.
                distributed.barrier()
            case FirstCall() | Count() | Finish() if request.output and self.place.rank:
                path = Path(request.output)
                request = replace(request, output=str(path.with_name(f"rank{self.place.rank}-{path.name}")))
        return super().answer(request)

    def finish(self, output: str | None) -> Finished:
        finished = super().finish(output)
        return replace(finished, proof={**finished.proof, **self.group_proof})

    def _join_group(self) -> None:
        import torch
        import torch.distributed as distributed

        place = self.place
        count = len(place.devices)
        device = torch.device(place.devices[place.rank])
        # What torchrun sets, which is how accelerate and others learn of the group.
        os.environ.update(
            RANK=str(place.rank),
            LOCAL_RANK=str(place.rank if device.index is None else device.index),
            WORLD_SIZE=str(count),
            LOCAL_WORLD_SIZE=str(count),
            MASTER_ADDR="127.0.0.1",
            # Its watchdog would take a stopped process for a hung one.
            TORCH_NCCL_ENABLE_MONITORING="0",
        )
        for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            os.environ[name] = "lo0" if sys.platform == "darwin" else "lo"
        if "OMP_NUM_THREADS" not in os.environ:
            torch.set_num_threads(max(1, min(torch.get_num_threads(), contention.usable_cores()) // count))
            os.environ["OMP_NUM_THREADS"] = str(torch.get_num_threads())
        if device.type == "cuda":
            torch.cuda.set_device(device)
        distributed.init_process_group(
            rank_devices.backend(device.type),
            # A file of this case's own, so that no port can clash with the other side's.
            store=distributed.FileStore(f"{place.folder}/store", count),
            rank=place.rank,
            world_size=count,
            timeout=NO_TIMEOUT,
            device_id=device if device.type == "cuda" else None,
        )
        self.group_proof = {
            "ranks": distributed.get_world_size(),
            "collectives": str(distributed.get_backend()),
        }
