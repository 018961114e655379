# In each test the node "bad" must alert, and no other.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="cri-ledger",instance="bad"}', values: 1 0 0 0 0}
      - {series: 'up{job="cri-ledger",instance="restarted"}', values: 1 1 1 1 0}
      - {series: 'up{job="other",instance="other"}', values: 0 0 0 0 0}
      - {series: 'cri_ledger_runtime_up{instance="bad"}', values: 1 0 0 0 0}
      - {series: 'cri_ledger_runtime_up{instance="restarted"}', values: 1 1 1 1 0}
      - {series: 'cri_ledger_store_healthy{instance="bad"}', values: 1 1 0 0 0}
      - {series: 'cri_ledger_store_healthy{instance="recovered"}', values: 1 0 0 0 1}
      - {series: 'cri_ledger_store_set_aside_files{instance="bad"}', values: 0 0 0 0 1}
      - {series: 'cri_ledger_store_set_aside_files{instance="tidied"}', values: 1 1 1 1 0}
      - {series: 'cri_ledger_degraded{instance="bad"}', values: 0 0 1 1 1}
      - {series: 'cri_ledger_degraded{instance="mended"}', values: 0 1 1 1 0}
    alert_rule_test:
      - alertname: CriLedgerDegraded
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations: {summary: "The proxy on bad runs on earlier settings, or only forwards."}
      - alertname: CriLedgerDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, job: cri-ledger, instance: bad}
            exp_annotations: {summary: "The proxy on bad does not answer, so its kubelet may have no runtime."}
      - alertname: CriLedgerRuntimeDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations: {summary: "The runtime behind the proxy on bad does not answer."}
      - alertname: CriLedgerStoreFailing
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations: {summary: "The ledger on bad is not reaching the disk, and a restart would lose evidence."}
      - alertname: CriLedgerSetAside
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: "A damaged or foreign ledger on bad was set aside."}

  - interval: 1m
    input_series:
      - {series: 'cri_ledger_source_synced{instance="bad",source="api-server"}', values: 0+0x40}
      - {series: 'cri_ledger_source_synced{instance="old-kubelet",source="pods-api"}', values: 0+0x40}
      - {series: 'cri_ledger_decisions_total{instance="bad",decision="refused"}', values: 0+4x40}
      - {series: 'cri_ledger_decisions_total{instance="once",decision="refused"}', values: 0+0x34 1+0x5}
      - {series: 'cri_ledger_decisions_total{instance="observing",decision="refused"}', values: 0+4x40}
      - {series: 'cri_ledger_build_info{instance="observing",mode="observe"}', values: 1+0x40}
      - {series: 'cri_ledger_build_info{instance="bad",mode="enforce"}', values: 1+0x40}
      - {series: 'cri_ledger_decisions_total{instance="bad",decision="let_through"}', values: 0+0x20 1+0x19}
      - {series: 'cri_ledger_decisions_total{instance="long-ago",decision="let_through"}', values: 1+0x40}
      - {series: 'cri_ledger_decisions_total{instance="bad",decision="evicted"}', values: 0+0x20 1+0x19}
      - {series: 'cri_ledger_decisions_total{instance="pruned",decision="lost"}', values: 0+1x40}
      - {series: 'cri_ledger_reclaim_backlog{instance="bad"}', values: 1+0x40}
      - {series: 'cri_ledger_reclaim_failures_total{instance="bad",step="volumes"}', values: 0+1x40}
      - {series: 'cri_ledger_reclaim_backlog{instance="busy"}', values: 5+0x40}
      - {series: 'cri_ledger_reclaim_failures_total{instance="busy",step="volumes"}', values: 2+0x40}
    alert_rule_test:
      - alertname: CriLedgerSourceNotSynced
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, source: api-server}
            exp_annotations: {summary: "The source api-server on bad is not synced."}
      - alertname: CriLedgerRefusing
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, decision: refused}
            exp_annotations: {summary: "The proxy on bad keeps refusing a pod."}
      - alertname: CriLedgerValveOpened
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, decision: let_through}
            exp_annotations: {summary: "The safety valve on bad let a refused pod through, so work may have run twice."}
      - alertname: CriLedgerEvidenceDropped
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, decision: evicted}
            exp_annotations: {summary: "The ledger on bad dropped evidence (evicted)."}
      - alertname: CriLedgerReclaimStuck
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: "The proxy on bad cannot give back what a pod holds."}

  - interval: 1m
    input_series:
      - {series: 'cri_ledger_kubelet_bypassing{instance="bad"}', values: 0 1+0x9}
      - {series: 'cri_ledger_kubelet_bypassing{instance="starting"}', values: 0+0x7 1 1}
      - {series: 'cri_ledger_stuck_call_seconds{instance="bad",method="StopContainer",pod_namespace="shop",pod_name="db"}', values: _ _ _ 50 110 stale 50 110 stale}
      - {series: 'cri_ledger_stuck_call_seconds{instance="once",method="StopContainer",pod_namespace="shop",pod_name="db"}', values: _ _ _ _ _ _ 40 stale}
    alert_rule_test:
      - alertname: CriLedgerBypassed
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: "The kubelet on bad does not call the proxy, so its pods are not protected."}
      - alertname: CriLedgerCallStuck
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, method: StopContainer, pod_namespace: shop, pod_name: db}
            exp_annotations: {summary: "The runtime on bad does not answer StopContainer of pod shop/db."}

  - interval: 1m
    input_series:
      - {series: 'cri_ledger_ended_but_running{instance="bad",cause="ShimHung"}', values: 0 1}
      - {series: 'cri_ledger_ended_but_running{instance="bad",cause="RootfsBusy"}', values: 0 0}
    alert_rule_test:
      - alertname: CriLedgerEndedButRunning
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, cause: ShimHung}
            exp_annotations: {summary: "The runtime on bad lists a container as running that has ended. The likely cause is ShimHung."}

  - interval: 1m
    input_series:
      - {series: 'cri_ledger_stuck_call_seconds{instance="bad",method="ListContainers"}', values: 50+60x5}
    alert_rule_test:
      - alertname: CriLedgerCallStuck
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, method: ListContainers}
            exp_annotations: {summary: "The runtime on bad does not answer ListContainers."}

  # The second bad node had its incident between its boot and its first scrape.
  - interval: 1m
    input_series:
      - {series: 'cri_ledger_incidents_total{instance="bad",kind="second_run",outcome="happened"}', values: 0+0x88 1 1}
      - {series: 'cri_ledger_incidents_total{instance="bad-at-boot",kind="wrong_result",outcome="happened"}', values: _x88 1 1 1}
      - {series: 'process_start_time_seconds{instance="bad-at-boot"}', values: _x88 5250 5250 5250}
      - {series: 'cri_ledger_incidents_total{instance="long-ago",kind="second_run",outcome="happened"}', values: 0 1+0x89}
      - {series: 'process_start_time_seconds{instance="long-ago"}', values: 0+0x90}
      - {series: 'cri_ledger_incidents_total{instance="protected",kind="second_run",outcome="prevented"}', values: 0+1x90}
    alert_rule_test:
      - alertname: CriLedgerIncident
        eval_time: 90m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, kind: second_run, outcome: happened}
            exp_annotations: {summary: "A finished container on bad ran again. To name its pod: kubectl ledger incidents"}
          - exp_labels: {severity: warning, instance: bad-at-boot, kind: wrong_result, outcome: happened}
            exp_annotations: {summary: "A finished container on bad-at-boot was reported with a wrong exit code. To name its pod: kubectl ledger incidents"}
