"""A Ray cluster of a head and two nodes, for a network namespace that has nothing but loopback.

A node that starts itself contacts outside addresses, whatever its settings. This prints the cluster's address, kills a
node for each line that it reads, and stops at the end of its input.
"""

import fcntl
import socket
import struct
import sys
from pathlib import Path

SET_INTERFACE_FLAGS, UP = 0x8914, 1

if __name__ == "__main__":
    if Path("/proc/self/net/route").read_text().splitlines()[1:] or "eth0" in dict(socket.if_nameindex()).values():
        sys.exit("this has a network; start it under `unshare -n`")
    with socket.socket() as control:
        fcntl.ioctl(control, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP))

    from ray.cluster_utils import Cluster

    node = {"node_ip_address": "127.0.0.1", "num_gpus": 0, "resources": {"TPU": 0}, "object_store_memory": 100 * 2**20}
    cluster = Cluster()
    try:
        cluster.add_node(**node, num_cpus=0, include_dashboard=False)
        nodes = [cluster.add_node(**node, num_cpus=1) for _ in range(2)]
        print(f"address {cluster.address}", flush=True)
        for _ in sys.stdin:
            cluster.remove_node(nodes.pop(), allow_graceful=False)
            print("killed", flush=True)
    finally:
        cluster.shutdown()
