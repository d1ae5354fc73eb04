# The kinds of object that have pods. docs/policy.md describes the keys, which a policy's `kinds` takes too.
# After a change, run `make generate`: the chart keeps a list of the custom kinds that have a podSpec.

builtIn:
  - {group: "", kind: Pod, shortNames: [po], podSpec: spec, podLabels: metadata.labels, shortLived: true}
  - group: apps
    kind: Deployment
    shortNames: [deploy]
    podSpec: spec.template.spec
    replicas: spec.replicas
    replacesPods: true
    makes: [{group: apps, kind: ReplicaSet, hashLabel: pod-template-hash, revision: true}]
  - group: apps
    kind: StatefulSet
    shortNames: [sts]
    podSpec: spec.template.spec
    claimTemplates: spec.volumeClaimTemplates
    replicas: spec.replicas
    firstOrdinal: spec.ordinals.start
    replacesPods: true
  - {group: apps, kind: DaemonSet, shortNames: [ds], podSpec: spec.template.spec, everyNode: true, replacesPods: true}
  - group: batch
    kind: CronJob
    shortNames: [cj]
    podSpec: spec.jobTemplate.spec.template.spec
    # The suffix counts minutes since 1970. One below 25,000,000 is from before 2017, and more likely a date.
    makes: [{group: batch, kind: Job, namePattern: '(.+)-(?:2[5-9]\d{6}|[3-9]\d{7}|\d{9,10})', revision: true}]
  - group: batch
    kind: Job
    podSpec: spec.template.spec
    shortLived: true
    # Jobs whose names differ only by a date are runs of one Job.
    makes: [{group: batch, kind: Job, namePattern: '(.+)-\d{8}', revision: true}]
  - group: apps
    kind: ReplicaSet
    shortNames: [rs]
    podSpec: spec.template.spec
    replicas: spec.replicas
    replacesPods: true
    shortLived: true
  - group: ""
    kind: ReplicationController
    shortNames: [rc]
    podSpec: spec.template.spec
    replicas: spec.replicas
    replacesPods: true
    shortLived: true

custom:
  # Argo
  - group: argoproj.io
    kind: Rollout
    shortNames: [ro]
    podSpec: spec.template.spec  # absent with workloadRef
    replacesPods: true
    makes: [{group: apps, kind: ReplicaSet, hashLabel: rollouts-pod-template-hash, revision: true}]
    source: argoproj/argo-rollouts@9f8d111d8 manifests/crds/rollout-crd.yaml
  - group: argoproj.io
    kind: Workflow  # hostUsers can be set only in the text of podSpecPatch
    shortNames: [wf]
    podLabels: spec.podMetadata.labels
    claimTemplates: spec.volumeClaimTemplates
    shortLived: true
    source: argoproj/argo-workflows@f016ad89eb pkg/apis/workflow/v1alpha1/workflow_types.go
  - group: argoproj.io
    kind: CronWorkflow
    shortNames: [cwf, cronwf]
    podLabels: spec.workflowSpec.podMetadata.labels
    claimTemplates: spec.workflowSpec.volumeClaimTemplates
    makes: [{group: argoproj.io, kind: Workflow, namePattern: '(.+)-\d{10}'}]  # seconds since 1970
    source: argoproj/argo-workflows@f016ad89eb pkg/apis/workflow/v1alpha1/cron_workflow_types.go

  # CloudNativePG
  - group: postgresql.cnpg.io
    kind: Cluster
    podLabels: spec.inheritedMetadata.labels
    storageClasses:
      - spec.storage.storageClass
      - spec.storage.pvcTemplate.storageClassName
      - spec.walStorage.storageClass
      - spec.walStorage.pvcTemplate.storageClassName
      - spec.tablespaces[].storage.storageClass
      - spec.tablespaces[].storage.pvcTemplate.storageClassName
    replacesPods: true
    source: cloudnative-pg/cloudnative-pg@a95a534db config/crd/bases/postgresql.cnpg.io_clusters.yaml

  # GitHub's Actions Runner Controller
  - group: actions.github.com
    kind: AutoscalingRunnerSet
    podSpec: spec.template.spec
    makes:
      - {group: actions.github.com, kind: EphemeralRunner, nameLabel: actions.github.com/scale-set-name}
      - {group: actions.github.com, kind: EphemeralRunnerSet, nameLabel: actions.github.com/scale-set-name}
    source: actions/actions-runner-controller@2ee6b3b8 controllers/actions.github.com/resourcebuilder.go
  - group: actions.github.com
    kind: EphemeralRunner
    shortLived: true
    source: actions/actions-runner-controller@2ee6b3b8 controllers/actions.github.com/resourcebuilder.go

  # KEDA
  - group: keda.sh
    kind: ScaledJob
    shortNames: [sj]
    podSpec: spec.jobTargetRef.template.spec
    makes: [{group: batch, kind: Job, nameLabel: scaledjob.keda.sh/name}]
    source: kedacore/keda@8b4f083ca config/crd/bases/keda.sh_scaledjobs.yaml

  # Knative
  - group: serving.knative.dev
    kind: Service
    shortNames: [ksvc, kservice]
    podSpec: spec.template.spec
    hostUsers: ""  # its CRD leaves the field out
    replacesPods: true
    makes:
      - {group: apps, kind: Deployment, nameLabel: serving.knative.dev/service}
      - {group: serving.knative.dev, kind: Revision, nameLabel: serving.knative.dev/service}
    source: knative/serving@98e5ef90aa config/core/300-resources/service.yaml

  # OpenKruise
  - group: apps.kruise.io
    kind: AdvancedCronJob
    shortNames: [acj]
    podSpec: spec.template.jobTemplate.spec.template.spec  # absent with broadcastJobTemplate
    source: openkruise/kruise@07169cfac apis/apps/v1beta1/advancedcronjob_types.go
  - group: apps.kruise.io
    kind: BroadcastJob
    shortNames: [bcj]
    podSpec: spec.template.spec
    everyNode: true
    shortLived: true
    source: openkruise/kruise@07169cfac apis/apps/v1beta1/broadcastjob_types.go
  - group: apps.kruise.io
    kind: CloneSet
    shortNames: [clone]
    podSpec: spec.template.spec
    claimTemplates: spec.volumeClaimTemplates
    replacesPods: true
    source: openkruise/kruise@07169cfac apis/apps/v1beta1/cloneset_types.go
  - group: apps.kruise.io
    kind: DaemonSet
    shortNames: [daemon, ads]
    podSpec: spec.template.spec
    everyNode: true
    replacesPods: true
    source: openkruise/kruise@07169cfac apis/apps/v1beta1/daemonset_types.go
  - group: apps.kruise.io
    kind: StatefulSet
    shortNames: [sts, asts]
    podSpec: spec.template.spec
    claimTemplates: spec.volumeClaimTemplates
    replicas: spec.replicas
    firstOrdinal: spec.ordinals.start
    replacesPods: true
    source: openkruise/kruise@07169cfac apis/apps/v1beta1/statefulset_types.go

  # OpenShift
  - group: apps.openshift.io
    kind: DeploymentConfig
    shortNames: [dc]
    podSpec: spec.template.spec
    replacesPods: true
    makes:
      - {group: "", kind: ReplicationController, namePattern: '(.+)-\d+', nameLabel: deploymentconfig, revision: true}
    source: openshift/api apps/v1/types.go

  # Prometheus Operator. Its specs have a pod spec's fields under the same names.
  - group: monitoring.coreos.com
    kind: Alertmanager
    shortNames: [am]
    podSpec: spec
    podLabels: spec.podMetadata.labels
    volumeMounts: spec.volumeMounts
    claimTemplates: spec.storage.volumeClaimTemplate
    claimName: "{template}-alertmanager-{name}-{ordinal}"
    unnamedClaimTemplate: "alertmanager-{name}-db"
    replicas: spec.replicas
    replacesPods: true
    source: prometheus-operator/prometheus-operator@6adcebc50 pkg/apis/monitoring/v1/alertmanager_types.go
  - group: monitoring.coreos.com
    kind: Prometheus
    plural: prometheuses
    shortNames: [prom]
    podSpec: spec
    podLabels: spec.podMetadata.labels
    volumeMounts: spec.volumeMounts
    claimTemplates: spec.storage.volumeClaimTemplate
    claimName: "{template}-prometheus-{name}-{ordinal}"
    unnamedClaimTemplate: "prometheus-{name}-db"
    replicas: spec.replicas
    replacesPods: true
    source: prometheus-operator/prometheus-operator@6adcebc50 pkg/apis/monitoring/v1/prometheus_types.go
  - group: monitoring.coreos.com
    kind: PrometheusAgent
    shortNames: [promagent]
    podSpec: spec
    podLabels: spec.podMetadata.labels
    volumeMounts: spec.volumeMounts
    claimTemplates: spec.storage.volumeClaimTemplate
    claimName: "{template}-prom-agent-{name}-{ordinal}"
    unnamedClaimTemplate: "prom-agent-{name}-db"
    replicas: spec.replicas
    replacesPods: true
    source: prometheus-operator/prometheus-operator@6adcebc50 pkg/apis/monitoring/v1alpha1/prometheusagent_types.go
  - group: monitoring.coreos.com
    kind: ThanosRuler
    shortNames: [ruler]
    podSpec: spec
    podLabels: spec.podMetadata.labels
    volumeMounts: spec.volumeMounts
    claimTemplates: spec.storage.volumeClaimTemplate
    claimName: "{template}-thanos-ruler-{name}-{ordinal}"
    unnamedClaimTemplate: "thanos-ruler-{name}-data"
    replicas: spec.replicas
    replacesPods: true
    source: prometheus-operator/prometheus-operator@6adcebc50 pkg/apis/monitoring/v1/thanos_types.go

  # Strimzi. Its pod templates hold no containers and no storage, so it is the pods that are judged.
  - group: kafka.strimzi.io
    kind: Kafka
    shortNames: [k]
    hostUsers: spec.kafka.template.pod.hostUsers
    podLabels: spec.kafka.template.pod.metadata.labels
    replacesPods: true
    source: strimzi/strimzi-kafka-operator@8541da1e33 packaging/install/cluster-operator
  - group: kafka.strimzi.io
    kind: KafkaNodePool
    shortNames: [knp]
    hostUsers: spec.template.pod.hostUsers
    podLabels: spec.template.pod.metadata.labels
    storageClasses: [spec.storage.class, "spec.storage.volumes[].class"]
    makes: [{group: core.strimzi.io, kind: StrimziPodSet, nameLabel: strimzi.io/pool-name}]
    replacesPods: true
    source: strimzi/strimzi-kafka-operator@8541da1e33 packaging/install/cluster-operator
  - group: kafka.strimzi.io
    kind: KafkaConnect
    shortNames: [kc]
    hostUsers: spec.template.pod.hostUsers
    podLabels: spec.template.pod.metadata.labels
    makes: [{group: core.strimzi.io, kind: StrimziPodSet, namePattern: '(.+)-connect', nameLabel: strimzi.io/cluster}]
    replacesPods: true
    source: strimzi/strimzi-kafka-operator@8541da1e33 packaging/install/cluster-operator
  - group: kafka.strimzi.io
    kind: KafkaMirrorMaker2
    shortNames: [kmm2]
    hostUsers: spec.template.pod.hostUsers
    podLabels: spec.template.pod.metadata.labels
    makes:
      - {group: core.strimzi.io, kind: StrimziPodSet, namePattern: '(.+)-mirrormaker2', nameLabel: strimzi.io/cluster}
    replacesPods: true
    source: strimzi/strimzi-kafka-operator@8541da1e33 packaging/install/cluster-operator
  - group: kafka.strimzi.io
    kind: KafkaBridge
    shortNames: [kb]
    hostUsers: spec.template.pod.hostUsers
    podLabels: spec.template.pod.metadata.labels
    replacesPods: true
    source: strimzi/strimzi-kafka-operator@8541da1e33 packaging/install/cluster-operator
  - group: core.strimzi.io
    kind: StrimziPodSet
    shortNames: [sps]
    replacesPods: true
    source: strimzi/strimzi-kafka-operator@8541da1e33 packaging/install/cluster-operator

  # Tekton. A run's own labels are passed on to its pods. Pipeline comes first, as its pods bear a Task's label too.
  - group: tekton.dev
    kind: Pipeline
    podLabels: metadata.labels
    makes: [{group: tekton.dev, kind: TaskRun, nameLabel: tekton.dev/pipeline}]
    source: tektoncd/pipeline@3ee1745ae pkg/apis/pipeline/register.go
  - group: tekton.dev
    kind: Task
    podLabels: metadata.labels
    makes: [{group: tekton.dev, kind: TaskRun, nameLabel: tekton.dev/task}]
    source: tektoncd/pipeline@3ee1745ae pkg/apis/pipeline/register.go
  - group: tekton.dev
    kind: PipelineRun
    shortNames: [pr, prs]
    hostUsers: spec.taskRunTemplate.podTemplate.hostUsers
    podLabels: metadata.labels
    storageClasses: ["spec.workspaces[].volumeClaimTemplate.spec.storageClassName"]
    shortLived: true
    source: tektoncd/pipeline@3ee1745ae config/300-crds/300-pipelinerun.yaml
  - group: tekton.dev
    kind: TaskRun
    shortNames: [tr, trs]
    hostUsers: spec.podTemplate.hostUsers
    podLabels: metadata.labels
    storageClasses: ["spec.workspaces[].volumeClaimTemplate.spec.storageClassName"]
    shortLived: true
    source: tektoncd/pipeline@3ee1745ae config/300-crds/300-taskrun.yaml

# GROUP/KIND as old manifests have it, and the group that the kind is in now
formerGroups:
  extensions/DaemonSet: apps
  extensions/Deployment: apps
  extensions/ReplicaSet: apps
  /DeploymentConfig: apps.openshift.io

# What looks like a pod spec in these API groups is a pattern or a patch for other objects.
policyEngines:
  - admissionregistration.k8s.io
  - kyverno.io
  - "*.kyverno.io"
  - "*.gatekeeper.sh"
  - policies.kubewarden.io
  - policy.jspolicy.com
  - policy.open-cluster-management.io
