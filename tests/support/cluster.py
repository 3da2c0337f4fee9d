"""A real network file system, with a server and several hosts, on this one machine.

Each of them is a set of name spaces, held by a shell that ends when its standard input closes.
The kernel then ends its processes and drops its mounts, even if pytest itself was killed.
The server and the hosts' FUSE clients share a network of their own, which leads nowhere.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.support import tensorboard

PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"
ADDRESS = "192.0.2.1"  # GlusterFS and MooseFS refuse 127.0.0.1. This one is only for examples.
SFTP_SERVER = "/usr/lib/openssh/sftp-server"
UNSHARE = ["unshare", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]


class FileSystem(NamedTuple):
    programs: list[str]
    serve: str
    """Shell commands that start the server in an empty directory."""
    mount: str
    """One that mounts it on `shared`. It is repeated until that works."""
    servers: list[str]
    """The names of the processes that a pause stops."""


FILE_SYSTEMS = {
    "GlusterFS": FileSystem(
        ["glusterd", "gluster", "glusterfs"],
        """
        for place in /var/lib/glusterd /var/log/glusterfs; do mount -t tmpfs none $place; done
        glusterd
        retry gluster volume list
        gluster --mode=script volume create runs server:$PWD/brick force
        gluster --mode=script volume start runs
        """,
        "glusterfs --volfile-server=server --volfile-id=runs --log-file=$PWD/$HOST.mount shared",
        ["glusterfsd"],
    ),
    "MooseFS": FileSystem(
        ["mfsmaster", "mfschunkserver", "mfsmount"],
        f"""
        mkdir master chunks disk
        printf 'MFSM NEW' > master/metadata.mfs
        echo '* / rw,maproot=0:0' > exports
        echo $PWD/disk > disks
        as_root='WORKING_USER=root WORKING_GROUP=root NICE_LEVEL=0'
        printf '%s\\n' $as_root DATA_PATH=$PWD/master EXPORTS_FILENAME=$PWD/exports > master.cfg
        printf '%s\\n' $as_root DATA_PATH=$PWD/chunks HDD_CONF_FILENAME=$PWD/disks \\
            MASTER_HOST={ADDRESS} > chunks.cfg
        mfsmaster -c master.cfg start
        mfschunkserver -c chunks.cfg start
        """,
        # With the kernel's page cache, the client can deadlock on a file that another host extends.
        "mfsmount shared -H server -o mfsnice=0,mfscachemode=DIRECT",
        ["mfsmaster", "mfschunkserver"],
    ),
    "sshfs": FileSystem(  # SFTP over plain TCP, which needs no keys
        ["sshfs", "socat", SFTP_SERVER],
        f"socat TCP-LISTEN:22,fork,nodelay EXEC:{SFTP_SERVER},nofork &",
        "sshfs -o directport=22 server:$PWD/server shared",
        ["sftp-server"],
    ),
}

_BOOT = """
    exec 3>&1 >> $HOST.log 2>&1
    retry() {{ for _ in $(seq 300); do "$@" && return; sleep 0.2; done; return 1; }}
    hostname $HOST
    mount --bind hosts /etc/hosts
    mount -t tmpfs none /run
    {{
    {commands}
    }} 3>&-
    echo ready >&3
    cat
"""


def obstacle(name):
    """Say why a file system cannot be mounted here, if it cannot."""
    programs = ["unshare", "nsenter", "ip", *FILE_SYSTEMS[name].programs]
    if missing := [program for program in programs if not shutil.which(program, path=PATH)]:
        return f"{', '.join(missing)} not installed"
    if subprocess.run([*UNSHARE, "--net", "true"], capture_output=True, check=False).returncode:
        return "making name spaces takes root"
    try:
        os.close(os.open("/dev/fuse", os.O_RDWR))
    except OSError as error:
        return f"FUSE is not available: {error}"
    return None


class Program:
    """A command on a host. It ends with the host, at the latest."""

    def __init__(self, command):
        self.log = tempfile.NamedTemporaryFile("r", dir=".", delete=False)  # noqa: SIM115
        self.process = subprocess.Popen(
            list(map(str, command)),
            stdin=subprocess.DEVNULL,
            stdout=self.log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

    @property
    def output(self):
        return Path(self.log.name).read_text()

    def send(self, number):
        """Signal the command and all that it has started, but not the nsenter that waits for it."""
        for process in psutil.Process(self.process.pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def finish(self):
        """Wait for it to succeed, and return its output."""
        assert self.process.wait(120) == 0, self.output
        return self.output


class Host:
    def __init__(self, name, launcher, commands):
        self.name, self._programs, self._shared = name, [], Path("shared").absolute()
        self._holder = subprocess.Popen(
            [*launcher, "sh", "-ec", _BOOT.format(commands=commands)],
            env={**os.environ, "HOST": name, "PATH": PATH},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        self.spaces = f"/proc/{self._holder.pid}/ns"

    def wait_until_up(self):
        assert self._holder.stdout.readline(), Path(f"{self.name}.log").read_text()

    def processes(self):
        return psutil.Process(self._holder.pid).children(recursive=True)

    def start(self, *command):
        """Start a command here. It uses the machine's own loopback, where the test can reach it."""
        enter = ["nsenter", f"--mount={self.spaces}/mnt", f"--uts={self.spaces}/uts"]
        enter += [f"--pid={self.spaces}/pid_for_children", "env", f"--chdir={Path.cwd()}"]
        self._programs.append(Program([*enter, *command]))
        return self._programs[-1]

    def run(self, *command):
        return self.start(*command).finish()

    def shut_down(self):
        if self._holder.poll() is None:  # this frees even a process that waits for a stuck client
            enter = [
                "nsenter",
                f"--mount={self.spaces}/mnt",
                f"--pid={self.spaces}/pid_for_children",
            ]
            unmount = ["umount", "--force", "--no-canonicalize", self._shared]
            subprocess.run([*enter, *unmount], capture_output=True, check=False, timeout=60)
        self._holder.kill()  # with --kill-child, this ends all that runs here
        for program in self._programs:
            program.process.wait(60)
            program.log.close()
        self._holder.wait(60)
        self._holder.stdin.close()
        self._holder.stdout.close()


class Cluster(contextlib.ExitStack):
    """Use it in a `with` block. Its files go into the working directory."""

    def __init__(self, name):
        super().__init__()
        self._kind = FILE_SYSTEMS[name]
        self.shared = Path("shared").absolute()
        """Where each host has the file system. For the test's own process, it stays empty."""

    def boot(self, *names):
        """Start the server, and return a host for each name."""
        self.shared.mkdir()
        Path("server").mkdir()
        Path("hosts").write_text(f"127.0.0.1 localhost {' '.join(names)}\n{ADDRESS} server\n")
        network = f"ip link set lo up; ip address add {ADDRESS}/32 dev lo"
        serve = f"{network}; mount -t tmpfs none server; cd server\n{self._kind.serve}"
        self._server = self._add("server", [*UNSHARE, "--net"], serve)
        self._server.wait_until_up()
        hosts = [self._add_client(name) for name in names]
        for host in hosts:
            host.wait_until_up()
        return hosts

    def on_a_new_host(self, *command):
        """Run a command on a host that has nothing in its caches, and return the output."""
        host = self._add_client("newcomer")
        host.wait_until_up()
        output = host.run(*command)
        host.shut_down()
        return output

    def _add_client(self, name):
        launcher = ["nsenter", f"--net={self._server.spaces}/net", *UNSHARE]
        probe = "retry sh -c 'echo up | dd of=shared/$HOST conv=fsync'; rm shared/$HOST"
        return self._add(name, launcher, f"retry {self._kind.mount}; {probe}")

    def _add(self, *arguments):
        host = Host(*arguments)
        self.callback(host.shut_down)
        return host

    @contextlib.contextmanager
    def paused(self):
        """Freeze the file server for a block."""
        servers = [p for p in self._server.processes() if p.name() in self._kind.servers]
        assert servers
        for server in servers:
            server.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            for server in servers:
                server.send_signal(signal.SIGCONT)


class TensorBoard(tensorboard.Server):
    """One with the default loader, that runs on a host and ends with it."""

    def __init__(self, host, logdir):
        self.loader, self._url = "rust", None
        flags = ["--host=127.0.0.1", "--port=0", "--reload_interval=1", "--load_fast=true"]
        flags += [f"--logdir={logdir}", "--samples_per_plugin=scalars=100000"]
        program = host.start(sys.executable, "-m", "tensorboard.main", *flags)
        self._process, self._log = program.process, program.log
