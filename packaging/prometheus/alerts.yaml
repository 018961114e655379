# Alerts for cri-ledger. operations.md says what to do about each.
# CriLedgerDown expects the scrape job to be named cri-ledger.
groups:
  - name: cri-ledger
    rules:
      - alert: CriLedgerDown
        expr: up{job="cri-ledger"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The proxy on {{ $labels.instance }} does not answer, so its kubelet may have no runtime."

      - alert: CriLedgerDegraded
        expr: cri_ledger_degraded == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The proxy on {{ $labels.instance }} runs on earlier settings, or only forwards."

      - alert: CriLedgerRuntimeDown
        expr: cri_ledger_runtime_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The runtime behind the proxy on {{ $labels.instance }} does not answer."

      - alert: CriLedgerStoreFailing
        expr: cri_ledger_store_healthy == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The ledger on {{ $labels.instance }} is not reaching the disk, and a restart would lose evidence."

      - alert: CriLedgerSetAside
        expr: cri_ledger_store_set_aside_files > 0
        labels: {severity: warning}
        annotations:
          summary: "A damaged or foreign ledger on {{ $labels.instance }} was set aside."

      - alert: CriLedgerSourceNotSynced
        # A kubelet before 1.37 has no Pods API, which is no fault.
        expr: cri_ledger_source_synced{source!="pods-api"} == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The source {{ $labels.source }} on {{ $labels.instance }} is not synced."

      - alert: CriLedgerIncident
        # Incidents often come just after a boot, before the first scrape has seen the counter at 0.
        expr: >-
          increase(cri_ledger_incidents_total{outcome="happened"}[1h]) > 0
          or cri_ledger_incidents_total{outcome="happened"} > 0 and on (job, instance) time() - process_start_time_seconds < 3600
        labels: {severity: warning}
        annotations:
          summary: 'A finished container on {{ $labels.instance }} {{ if eq $labels.kind "second_run" }}ran again{{ else }}was reported with a wrong exit code{{ end }}. To name its pod: kubectl ledger incidents'

      - alert: CriLedgerRefusing
        # One refusal is the guard at work. In observe mode none is made.
        expr: >-
          increase(cri_ledger_decisions_total{decision="refused"}[10m]) > 0
          unless on (job, instance) cri_ledger_build_info{mode="observe"}
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "The proxy on {{ $labels.instance }} keeps refusing a pod."

      - alert: CriLedgerValveOpened
        expr: increase(cri_ledger_decisions_total{decision="let_through"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The safety valve on {{ $labels.instance }} let a refused pod through, so work may have run twice."

      - alert: CriLedgerEvidenceDropped
        expr: increase(cri_ledger_decisions_total{decision=~"bypassed|evicted"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The ledger on {{ $labels.instance }} dropped evidence ({{ $labels.decision }})."

      - alert: CriLedgerReclaimStuck
        expr: >-
          cri_ledger_reclaim_backlog > 0
          and on (job, instance) increase(cri_ledger_reclaim_failures_total[15m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The proxy on {{ $labels.instance }} cannot give back what a pod holds."

      - alert: CriLedgerEndedButRunning
        expr: cri_ledger_ended_but_running > 0
        labels: {severity: warning}
        annotations:
          summary: "The runtime on {{ $labels.instance }} lists a container as running that has ended. The likely cause is {{ $labels.cause }}."

      - alert: CriLedgerBypassed
        expr: cri_ledger_kubelet_bypassing == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The kubelet on {{ $labels.instance }} does not call the proxy, so its pods are not protected."

      - alert: CriLedgerCallStuck
        # The kubelet gives a call up after 2 minutes and makes it again, so the series has gaps.
        expr: max_over_time(cri_ledger_stuck_call_seconds[2m]) > 0
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: "The runtime on {{ $labels.instance }} does not answer {{ $labels.method }}{{ if $labels.pod_name }} of pod {{ $labels.pod_namespace }}/{{ $labels.pod_name }}{{ end }}."
