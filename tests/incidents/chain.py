"""Two VMs on one bridge: nginx in `web` passes its clients on to PostgreSQL in `db`."""

from dataclasses import dataclass

from harness import Guest, Lab
from loads import POSTGRES

WEB, DB, HOST = "10.0.0.5", "10.0.0.7", "10.0.0.1"
MACS = {"web": "52:54:00:00:00:05", "db": "52:54:00:00:00:07"}
LIMIT = 10
INSERT = "INSERT INTO orders VALUES (1);"
NGINX_SETTINGS = f"""
load_module /usr/lib/nginx/modules/ngx_stream_module.so;
daemon off; master_process off; error_log stderr; pid /tmp/nginx.pid; user root;
events {{}}
stream {{ server {{ listen 5432; proxy_pass {DB}:5432; }} }}
http {{
    access_log off; client_body_temp_path /tmp; proxy_temp_path /tmp; fastcgi_temp_path /tmp;
    uwsgi_temp_path /tmp; scgi_temp_path /tmp;
    server {{
        listen 80;
        location /local {{ proxy_pass http://127.0.0.1:8080; }}
        location /other-vm {{ proxy_pass http://{DB}:8080; }}
        location /elsewhere {{ proxy_pass http://{HOST}:8080; }}
        location /quick {{ proxy_pass http://127.0.0.1:8081; }}
    }}
}}
"""


@dataclass(frozen=True)
class Chain:
    lab: Lab
    web: Guest
    db: Guest

    def pgbench(self, script: str, options: str, address: str = WEB) -> str:
        """The command, for the lab's host."""
        return f"{POSTGRES} echo '{script}' | pgbench -h {address} -n -f - {options} postgres"


def _start_guest(lab: Lab, name: str, address: str, *arguments: str) -> Guest:
    lab.host.run(f"tunctl -t tap-{name}; brctl addif br0 tap-{name}; ip link set tap-{name} up")
    guest = lab.start_guest(name, programs=("redis", "services"), extra_arguments=[
        "-netdev", f"tap,id=net,ifname=tap-{name},script=no,downscript=no",
        "-device", f"virtio-net-device,netdev=net,mac={MACS[name]}", *arguments])
    guest.run(f"ip address add {address}/24 dev eth0 && ip link set eth0 up")
    return guest


def start_chain(lab: Lab) -> Chain:
    """The disk of `db` has its limit on its command line. It is lifted until a test sets it again."""
    lab.host.run(f"set -e; brctl addbr br0; ip address add {HOST}/24 dev br0; ip link set br0 up; "
                 "insmod /lib/modules/null_blk.ko nr_devices=1 gb=1 memory_backed=1; "
                 "/sbin/mke2fs -q -t ext4 -E nodiscard -O ^has_journal /dev/nullb0 128M")
    drive = f"file=/dev/nullb0,format=raw,cache=none,aio=native,if=none,id=disk,throttling.iops-total={LIMIT}"
    chain = Chain(lab, _start_guest(lab, "web", WEB), _start_guest(
        lab, "db", DB, "-drive", drive, "-device", "virtio-blk-device,drive=disk"))
    chain.db.limit_disk(iops=0)
    chain.db.run("mount -o noinit_itable /dev/vda /mnt; chmod 777 /mnt")
    chain.db.run(f"{POSTGRES} initdb --no-sync --no-locale --wal-segsize=1 --waldir=/mnt/wal && "
                 "echo host all all 10.0.0.0/24 trust >>$PGDATA/pg_hba.conf", user="user", timeout=600)
    chain.db.start(f"{POSTGRES} exec postgres -k /tmp -h {DB} -c shared_buffers=8MB -c jit=off "
                   "-c dynamic_shared_memory_type=mmap -c autovacuum=off", user="user")
    chain.web.write("/tmp/nginx.conf", NGINX_SETTINGS)
    chain.web.start("exec /usr/sbin/nginx -e stderr -c /tmp/nginx.conf")
    table = "CREATE TABLE orders (id int); CREATE TABLE stock AS SELECT 1 AS count;"
    lab.host.wait_until(f"({chain.pgbench(table, '-t 1')})")
    chain.db.run("sync")
    return chain
