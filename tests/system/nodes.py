"""Starts a gated job as on another node: in a namespace with a host name of its own."""

from harness import PYTHON

SET_NAME = (
    "import os, socket, sys; socket.sethostname(sys.argv[1]); os.execvp(sys.argv[2], sys.argv[2:])"
)


def start_on(job, node, force):
    namespaces = ["unshare", "--map-current-user", "--keep-caps", "--uts"]
    without_capabilities = ["setpriv", "--inh-caps=-all", "--ambient-caps=-all"]
    job.launcher = [*namespaces, PYTHON, "-c", SET_NAME, node, *without_capabilities]
    job.env["CKPT_FORCE"] = force
    return job.start().process
