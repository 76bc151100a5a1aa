"""A real Dask cluster and a real one-node Slurm, both on loopback."""

import getpass
import os
import shlex
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from helpers import wait_for
from servers import free_port, running

LOOPBACK = "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"


def blind_worker(address):
    """A worker that finds the working folder empty, and has a temporary folder of its own.

    Without the right to a mount namespace it is an ordinary worker, which sees the folders as on a shared disk.
    """
    words = "dask", "worker", address, *LOOPBACK, "--nthreads", "1", "--no-nanny", "--local-directory", "scratch"
    unshare, here = ("unshare", "--map-root-user", "--mount"), shlex.quote(str(Path.cwd()))
    if subprocess.run([*unshare, "mount", "-t", "tmpfs", "none", Path.cwd()], check=False).returncode:
        return running(*words)
    return running(*unshare, "sh", "-c", f"mount -t tmpfs none {here} && cd {here} && exec {shlex.join(words)}")


@contextmanager
def dask_workers(count):
    """Yields the scheduler's address and the workers' processes."""
    address = f"tcp://127.0.0.1:{(port := free_port())}"
    with running("dask", "scheduler", *LOOPBACK, "--port", port), ExitStack() as stack:
        workers = [stack.enter_context(blind_worker(address)) for _ in range(count)]
        wait_for(lambda: Path("servers.log").read_text().count("Registered to") == count)
        yield address, workers


@contextmanager
def slurm():
    """Yields the environment variables with which Slurm's commands find it. Its daemons need root."""
    node, user = socket.gethostname().partition(".")[0], getpass.getuser()
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        (folder := Path(scratch)).chmod(0o755)
        (folder / "key").write_bytes(os.urandom(64))
        (folder / "key").chmod(0o600)
        settings = f"""
            ClusterName=test SlurmctldHost={node}(127.0.0.1) SlurmctldPort={free_port()} SlurmdPort={free_port()}
            CommunicationParameters=NoInAddrAny,NoCtldInAddrAny SlurmUser={user} SlurmdUser={user}
            AuthType=auth/munge AuthInfo=socket={folder}/munge,cred_expire=5 StateSaveLocation={folder}/state
            SlurmdSpoolDir={folder}/spool SlurmctldPidFile={folder}/ctld.pid SlurmdPidFile={folder}/d.pid
            ProctrackType=proctrack/linuxproc TaskPlugin=task/none MpiDefault=none MailProg=/bin/true
            SelectType=select/cons_tres SelectTypeParameters=CR_CPU ReturnToService=2 KillWait=5
            SlurmdParameters=config_overrides SchedulerParameters=batch_sched_delay=0,sched_interval=1
        """.split()
        nodes = f"NodeName={node} NodeAddr=127.0.0.1 CPUs=4 RealMemory=16000", "PartitionName=all Nodes=ALL Default=YES"
        (folder / "slurm.conf").write_text("\n".join([*settings, *nodes, ""]))
        env = {"SLURM_CONF": str(folder / "slurm.conf"), "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        munge = [f"--{name}={folder}/{file}" for name, file in MUNGE_FILES.items()]
        stack.enter_context(running("munged", "--foreground", "--force", *munge))
        wait_for((folder / "munge").exists, 30)
        for daemon in ("slurmctld", "slurmd"):
            stack.enter_context(running(daemon, "-D", env=env))
        wait_for(lambda: "idle" in ask_slurm(env, "sinfo", "--noheader", "--format=%T"), 60)
        try:
            yield env
        finally:
            ask_slurm(env, "scancel", "--user", user)
            wait_for(lambda: not ask_slurm(env, "squeue", "--noheader"), 60)


MUNGE_FILES = {"key-file": "key", "socket": "munge", "pid-file": "munge.pid", "seed-file": "seed"}


def ask_slurm(env, *words):
    return subprocess.run(words, env=os.environ | env, capture_output=True, text=True, check=False).stdout.strip()
