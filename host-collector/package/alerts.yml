# Prometheus alert rules for `vmperf serve`. The thresholds are starting points: fit them to your hosts.
groups:
  - name: vmperf
    rules:
      # "unknown" is an agent's absence, and is the next rule's. A VM that never had a vPMU raises nothing.
      - alert: VmperfVpmuLost
        expr: |
          (vmperf_vpmu_status{status!~"working|unknown"} == 1)
            and on (instance, vm_id) (max_over_time(vmperf_vpmu_status{status="working"}[1d]) == 1)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'The vPMU of {{ $labels.vm }} worked, and is now {{ $labels.status }}'
          description: 'On its host, vmperf check --vm id:{{ $labels.vm_id }} gives the cause and the fix.'

      - alert: VmperfAgentSilent
        expr: |
          ((vmperf_agent_up == 0)
            or (vmperf_agent_up and on (instance, vm_id) max by (instance, vm_id) (vmperf_target_up) == 0))
            and (max_over_time(vmperf_agent_up[1d]) == 1)
            unless on (instance, vm_id) (vmperf_vm_paused == 1)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'The agent in {{ $labels.vm }} has stopped answering'
          description: 'The VM still runs. On its host, vmperf list gives the state of the link.'

      - alert: VmperfHaltPolling
        expr: rate(vmperf_vcpu_halt_poll_seconds_total[5m]) / vmperf_vm_vcpus > 0.25
        for: 10m
        labels:
          severity: info
        annotations:
          summary: 'KVM polls for the idle vCPUs of {{ $labels.vm }} {{ $value | humanizePercentage }} of the time'
          description: 'A lower halt_poll_ns on the host gives that CPU time back, and makes wake-ups slower.'

      - alert: VmperfSettingsRefused
        expr: vmperf_config_last_reload_successful == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'vmperf on {{ $labels.instance }} refused its settings file'
          description: 'The old settings are in force, and a restart would fail. The log has the line and the cause.'

  # The thresholds of these rules are those at which vmperf why calls a cause a problem.
  - name: vmperf-causes
    rules:
      - record: vmperf:vm_held_up:ratio5m
        expr: |
          (rate(vmperf_vm_delay_seconds_total{cause="paused"}[5m]) >= 0.05)
            / ignoring (cause) sum without (cause) (rate(vmperf_vm_delay_seconds_total[5m])) >= 0.1
        labels:
          cause: paused
      - alert: VmperfVmPaused
        expr: max without (cause) (vmperf:vm_held_up:ratio5m{cause="paused"})
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.vm }} spends {{ $value | humanizePercentage }} of its active time paused"
          description: 'On its host, this says why: vmperf why --vm id:{{ $labels.vm_id }} --at @{{ query "vector(time() - 150)" | first | value | printf "%.0f" }}'
      - record: vmperf:vm_held_up:ratio5m
        expr: |
          (rate(vmperf_vm_delay_seconds_total{cause="host-memory"}[5m]) >= 0.05)
            / ignoring (cause) sum without (cause) (rate(vmperf_vm_delay_seconds_total[5m])) >= 0.1
        labels:
          cause: host-memory
      - alert: VmperfVmSwapped
        expr: max without (cause) (vmperf:vm_held_up:ratio5m{cause="host-memory"})
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.vm }} spends {{ $value | humanizePercentage }} of its active time waiting for the host to bring its memory back"
          description: 'On its host, this says why: vmperf why --vm id:{{ $labels.vm_id }} --at @{{ query "vector(time() - 150)" | first | value | printf "%.0f" }}'
      - record: vmperf:vm_held_up:ratio5m
        expr: |
          (rate(vmperf_vm_delay_seconds_total{cause="host-throttled"}[5m]) >= 0.05)
            / ignoring (cause) sum without (cause) (rate(vmperf_vm_delay_seconds_total[5m])) >= 0.1
        labels:
          cause: host-throttled
      - alert: VmperfVmThrottled
        expr: max without (cause) (vmperf:vm_held_up:ratio5m{cause="host-throttled"})
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.vm }} spends {{ $value | humanizePercentage }} of its active time held back by the VM's CPU quota"
          description: 'On its host, this says why: vmperf why --vm id:{{ $labels.vm_id }} --at @{{ query "vector(time() - 150)" | first | value | printf "%.0f" }}'
      - record: vmperf:vm_held_up:ratio5m
        expr: |
          (rate(vmperf_vm_delay_seconds_total{cause="host-contention"}[5m]) >= 0.05)
            / ignoring (cause) sum without (cause) (rate(vmperf_vm_delay_seconds_total[5m])) >= 0.1
        labels:
          cause: host-contention
      - alert: VmperfHighSteal
        expr: max without (cause) (vmperf:vm_held_up:ratio5m{cause="host-contention"})
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.vm }} spends {{ $value | humanizePercentage }} of its active time waiting for a host CPU"
          description: 'On its host, this says why: vmperf why --vm id:{{ $labels.vm_id }} --at @{{ query "vector(time() - 150)" | first | value | printf "%.0f" }}'
      - record: vmperf:vm_held_up:ratio5m
        expr: |
          (rate(vmperf_vm_delay_seconds_total{cause="vmm"}[5m]) >= 0.1)
            / ignoring (cause) sum without (cause) (rate(vmperf_vm_delay_seconds_total[5m])) >= 0.25
        labels:
          cause: vmm
      - alert: VmperfVmmThreadIsBehind
        expr: max without (cause) (vmperf:vm_held_up:ratio5m{cause="vmm"})
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.vm }} spends {{ $value | humanizePercentage }} of its active time waiting for a thread of the VMM"
          description: 'On its host, this says why: vmperf why --vm id:{{ $labels.vm_id }} --at @{{ query "vector(time() - 150)" | first | value | printf "%.0f" }}'
      - record: vmperf:vm_held_up:ratio5m
        expr: |
          (rate(vmperf_vm_delay_seconds_total{cause="network"}[5m]) >= 0.1)
            / ignoring (cause) sum without (cause) (rate(vmperf_vm_delay_seconds_total[5m])) >= 0.25
        labels:
          cause: network
      - alert: VmperfPacketsAreDropped
        expr: max without (cause) (vmperf:vm_held_up:ratio5m{cause="network"})
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.vm }} spends {{ $value | humanizePercentage }} of its active time waiting for packets that were dropped"
          description: 'On its host, this says why: vmperf why --vm id:{{ $labels.vm_id }} --at @{{ query "vector(time() - 150)" | first | value | printf "%.0f" }}'
      - record: vmperf:vm_held_up:ratio5m
        expr: |
          (rate(vmperf_vm_delay_seconds_total{cause="exits"}[5m]) >= 0.1)
            / ignoring (cause) sum without (cause) (rate(vmperf_vm_delay_seconds_total[5m])) >= 0.2
        labels:
          cause: exits
      - alert: VmperfExitStorm
        expr: max without (cause) (vmperf:vm_held_up:ratio5m{cause="exits"})
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.vm }} spends {{ $value | humanizePercentage }} of its active time in exits to the host"
          description: 'On its host, this says why: vmperf why --vm id:{{ $labels.vm_id }} --at @{{ query "vector(time() - 150)" | first | value | printf "%.0f" }}'
      - record: vmperf:target_held_up:ratio5m
        expr: |
          (rate(vmperf_target_delay_seconds_total{cause="stopped"}[5m]) >= 0.05)
            / ignoring (cause) sum without (cause) (rate(vmperf_target_delay_seconds_total[5m])) >= 0.1
        labels:
          cause: stopped
      - alert: VmperfTargetStopped
        expr: max without (cause) (vmperf:target_held_up:ratio5m{cause="stopped"})
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.target }} in {{ $labels.vm }} spends {{ $value | humanizePercentage }} of its active time stopped or frozen"
          description: 'On its host, this says why: vmperf why --vm id:{{ $labels.vm_id }} --at @{{ query "vector(time() - 150)" | first | value | printf "%.0f" }}'
      - record: vmperf:target_held_up:ratio5m
        expr: |
          (rate(vmperf_target_delay_seconds_total{cause="guest-throttled"}[5m]) >= 0.05)
            / ignoring (cause) sum without (cause) (rate(vmperf_target_delay_seconds_total[5m])) >= 0.1
        labels:
          cause: guest-throttled
      - alert: VmperfTargetThrottled
        expr: max without (cause) (vmperf:target_held_up:ratio5m{cause="guest-throttled"})
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.target }} in {{ $labels.vm }} spends {{ $value | humanizePercentage }} of its active time held back by a CPU quota in the guest"
          description: 'On its host, this says why: vmperf why --vm id:{{ $labels.vm_id }} --at @{{ query "vector(time() - 150)" | first | value | printf "%.0f" }}'
      - record: vmperf:target_held_up:ratio5m
        expr: |
          (rate(vmperf_target_delay_seconds_total{cause="guest-contention"}[5m]) >= 0.05)
            / ignoring (cause) sum without (cause) (rate(vmperf_target_delay_seconds_total[5m])) >= 0.2
        labels:
          cause: guest-contention
      - alert: VmperfTargetQueued
        expr: max without (cause) (vmperf:target_held_up:ratio5m{cause="guest-contention"})
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.target }} in {{ $labels.vm }} spends {{ $value | humanizePercentage }} of its active time waiting for a CPU in the guest"
          description: 'On its host, this says why: vmperf why --vm id:{{ $labels.vm_id }} --at @{{ query "vector(time() - 150)" | first | value | printf "%.0f" }}'
      - record: vmperf:target_held_up:ratio5m
        expr: |
          (rate(vmperf_target_delay_seconds_total{cause="guest-memory"}[5m]) >= 0.05)
            / ignoring (cause) sum without (cause) (rate(vmperf_target_delay_seconds_total[5m])) >= 0.2
        labels:
          cause: guest-memory
      - alert: VmperfTargetShortOfMemory
        expr: max without (cause) (vmperf:target_held_up:ratio5m{cause="guest-memory"})
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.target }} in {{ $labels.vm }} spends {{ $value | humanizePercentage }} of its active time short of memory in the guest"
          description: 'On its host, this says why: vmperf why --vm id:{{ $labels.vm_id }} --at @{{ query "vector(time() - 150)" | first | value | printf "%.0f" }}'
      - record: vmperf:vm_held_up:ratio5m
        expr: |
          (rate(vmperf_vm_delay_seconds_total{cause="io-wait"}[5m]) >= 0.05)
            / ignoring (cause) sum without (cause) (rate(vmperf_vm_delay_seconds_total[5m])) >= 0.5
        labels:
          cause: io-wait
      - alert: VmperfVmWaitsForDisk
        expr: max without (cause) (vmperf:vm_held_up:ratio5m{cause="io-wait"})
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.vm }} spends {{ $value | humanizePercentage }} of its active time waiting for a disk"
          description: 'On its host, this says why: vmperf why --vm id:{{ $labels.vm_id }} --at @{{ query "vector(time() - 150)" | first | value | printf "%.0f" }}'
      - record: vmperf:target_held_up:ratio5m
        expr: |
          (rate(vmperf_target_delay_seconds_total{cause="io-wait"}[5m]) >= 0.05)
            / ignoring (cause) sum without (cause) (rate(vmperf_target_delay_seconds_total[5m])) >= 0.5
        labels:
          cause: io-wait
      - alert: VmperfTargetWaitsForIo
        expr: max without (cause) (vmperf:target_held_up:ratio5m{cause="io-wait"})
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.target }} in {{ $labels.vm }} spends {{ $value | humanizePercentage }} of its active time waiting for a disk"
          description: 'On its host, this says why: vmperf why --vm id:{{ $labels.vm_id }} --at @{{ query "vector(time() - 150)" | first | value | printf "%.0f" }}'
      - record: vmperf:target_held_up:ratio5m
        expr: |
          (rate(vmperf_target_delay_seconds_total{cause="lock"}[5m]) >= 0.5)
            / ignoring (cause) sum without (cause) (rate(vmperf_target_delay_seconds_total[5m])) >= 0.5
        labels:
          cause: lock
      - alert: VmperfTargetWaitsForLock
        expr: max without (cause) (vmperf:target_held_up:ratio5m{cause="lock"})
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.target }} in {{ $labels.vm }} spends {{ $value | humanizePercentage }} of its active time waiting for a lock"
          description: 'On its host, this says why: vmperf why --vm id:{{ $labels.vm_id }} --at @{{ query "vector(time() - 150)" | first | value | printf "%.0f" }}'
      - record: vmperf:target_held_up:ratio5m
        expr: |
          (rate(vmperf_target_delay_seconds_total{cause="upstream"}[5m]) >= 0.25)
            / ignoring (cause) sum without (cause) (rate(vmperf_target_delay_seconds_total[5m])) >= 0.5
        labels:
          cause: upstream
      - alert: VmperfTargetWaitsForUpstream
        expr: max without (cause) (vmperf:target_held_up:ratio5m{cause="upstream"})
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.target }} in {{ $labels.vm }} spends {{ $value | humanizePercentage }} of its active time waiting for another service"
          description: 'On its host, this says why: vmperf why --vm id:{{ $labels.vm_id }} --at @{{ query "vector(time() - 150)" | first | value | printf "%.0f" }}'
