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

      - alert: VmperfHighSteal
        expr: rate(vmperf_vcpu_wait_seconds_total[5m]) / vmperf_vm_vcpus > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: 'The vCPUs of {{ $labels.vm }} wait for a host CPU {{ $value | humanizePercentage }} of the time'
          description: 'The host is overcommitted, the vCPUs share pinned CPUs, or a CPU quota holds them back.'

      - alert: VmperfExitStorm
        expr: sum without (reason) (rate(vmperf_vm_exits_total[5m])) / vmperf_vm_vcpus > 50000
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: 'Each vCPU of {{ $labels.vm }} exits {{ $value | humanize }} times a second'
          description: 'On its host, vmperf stat --vm id:{{ $labels.vm_id }} --attribute-exits shows who causes them.'

      - alert: VmperfTargetQueued
        expr: |
          rate(vmperf_target_queued_seconds_total[5m]) > 0.1
            and rate(vmperf_target_queued_seconds_total[5m]) > rate(vmperf_target_cpu_seconds_total[5m]) / 2
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.target }} waits for a CPU inside {{ $labels.vm }}'
          description: 'On its host, vmperf why --vm id:{{ $labels.vm_id }} names the process that it waits behind.'

      - alert: VmperfTargetThrottled
        expr: rate(vmperf_target_throttled_seconds_total[5m]) > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: 'A CPU quota inside {{ $labels.vm }} holds {{ $labels.target }} back'
          description: 'On its host, vmperf why --vm id:{{ $labels.vm_id }} names the cgroup.'

      - alert: VmperfTargetWaitsForIo
        expr: |
          rate(vmperf_target_io_wait_seconds_total[5m]) > 0.5
            and rate(vmperf_target_io_wait_seconds_total[5m]) > rate(vmperf_target_cpu_seconds_total[5m])
        for: 10m
        labels:
          severity: info
        annotations:
          summary: '{{ $labels.target }} in {{ $labels.vm }} waits for I/O for longer than it runs'
          description: 'On its host, vmperf profile --off-cpu --vm id:{{ $labels.vm_id }} shows the code that waits.'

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
