"""What `why` adds to a guest's writes, on a disk that is as fast as memory. An instruction takes 1 ns."""

from typing import Iterator

from figure import Figure
from harness import Lab, LabOptions, Measurement

FIO = ("fio --name=job --filename=/dev/vda --rw=randwrite --bs=4k --direct=1 --ioengine=libaio --iodepth=16 "
       "--ramp_time=1 --time_based --runtime=4 --thread --output-format=json")


def measure() -> Iterator[Figure]:
    with Lab(LabOptions("arm64", services=True)) as lab:
        lab.host.run("insmod /lib/modules/null_blk.ko nr_devices=1 gb=1")
        guest = lab.start_guest("db", programs=("fio", ), memory_mb=384, extra_arguments=[
            "-drive", "file=/dev/nullb0,format=raw,if=none,cache=none,aio=native,id=disk",
            "-device", "virtio-blk-device,drive=disk"])

        def writes_per_second() -> float:
            return float(guest.run(FIO, timeout=600).json()["jobs"][0]["write"]["iops"])

        alone = writes_per_second()
        yield Figure("4 KiB random writes of a guest, unwatched", alone, "a second")
        for name, command in (("under why", "why --json --vm db"), ("under stat", "stat --json --vm db")):
            with Measurement(lab.host, f"vmperf {command}"):
                yield Figure(f"slower {name}", 100 * (alone / writes_per_second() - 1), "%", at_most=1)
        assert guest.agent
        guest.agent.kill()
        with Measurement(lab.host, "vmperf why --json --vm db"):
            yield Figure("slower under why, without an agent", 100 * (alone / writes_per_second() - 1), "%",
                         at_most=1)
