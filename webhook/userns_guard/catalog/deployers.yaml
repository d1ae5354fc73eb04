# What deploys workloads from a repository.

# Each field of Flux's and Argo CD's objects, by its path in spec. A path stands for all that lies below it.
#   followed: rendering does what the controller does with it
#   unjudged: an object that sets it is listed as not judged
#   harmless: it cannot change a pod that this repository deploys
# An object with any other field is listed as not judged too. Fields of earlier API versions are included.
fields:
  Kustomization:
    followed: [commonMetadata, components, ignoreMissingComponents, images, kubeConfig, namePrefix, nameSuffix, patches,
      patchesJson6902, patchesStrategicMerge, path, postBuild.substitute, postBuild.substituteFrom.kind,
      postBuild.substituteFrom.name, postBuild.substituteFrom.optional, postBuild.substituteStrategy, sourceRef,
      targetNamespace]
    harmless: [buildMetadata, decryption, deletionPolicy, dependsOn, force, healthCheckExprs, healthChecks, ignore,
      interval, prune, retryInterval, serviceAccountName, suspend, timeout, validation, wait]
  HelmRelease:
    followed: [chart.spec.chart, chart.spec.ignoreMissingValuesFiles, chart.spec.sourceRef, chart.spec.valuesFile,
      chart.spec.valuesFiles, chart.spec.version, chartRef, commonMetadata, install.disableHooks, kubeConfig,
      postRenderStrategy, postRenderers.kustomize.images, postRenderers.kustomize.patches,
      postRenderers.kustomize.patchesJson6902, postRenderers.kustomize.patchesStrategicMerge, releaseName,
      targetNamespace, test.enable, upgrade.disableHooks, values, valuesFrom.kind, valuesFrom.literal, valuesFrom.name,
      valuesFrom.optional, valuesFrom.targetPath, valuesFrom.valuesKey]
    unjudged: [upgrade.preserveValues]
    harmless: [chart.metadata, chart.spec.interval, chart.spec.reconcileStrategy, chart.spec.verify, dependsOn,
      driftDetection, healthCheckExprs, install.crds, install.createNamespace, install.disableOpenAPIValidation,
      install.disableSchemaValidation, install.disableTakeOwnership, install.disableWait, install.disableWaitForJobs,
      install.remediation, install.replace, install.serverSideApply, install.skipCRDs, install.strategy,
      install.timeout, interval, maxHistory, persistentClient, rollback, serviceAccountName, storageNamespace, suspend,
      test.filters, test.ignoreFailures, test.timeout, timeout, uninstall, upgrade.chartNameChangeStrategy,
      upgrade.cleanupOnFail, upgrade.crds, upgrade.disableOpenAPIValidation, upgrade.disableSchemaValidation,
      upgrade.disableTakeOwnership, upgrade.disableWait, upgrade.disableWaitForJobs, upgrade.force, upgrade.remediation,
      upgrade.serverSideApply, upgrade.strategy, upgrade.timeout, waitStrategy]
  GitRepository:
    followed: [ignore, sparseCheckout, url]
    unjudged: [include]
    # Whatever the ref, the checkout is judged as it is on disk.
    harmless: [accessFrom, gitImplementation, interval, provider, proxySecretRef, recurseSubmodules, ref, secretRef,
      serviceAccountName, suspend, timeout, verify]
  HelmChart:
    followed: [chart, ignoreMissingValuesFiles, sourceRef, valuesFile, valuesFiles, version]
    harmless: [accessFrom, interval, reconcileStrategy, suspend, verify]
  HelmRepository:
    followed: [insecure, url]
    harmless: [accessFrom, certSecretRef, interval, passCredentials, provider, secretRef, suspend, timeout, type]
  OCIRepository:
    followed: [insecure, ref.digest, ref.semver, ref.semverFilter, ref.tag, url]
    unjudged: [ignore]
    harmless: [certSecretRef, interval, layerSelector, provider, proxySecretRef, secretRef, serviceAccountName, suspend,
      timeout, verify]
  Application:  # `source` also stands for each of `sources`, and for `sourceHydrator.drySource`
    followed: [destination, source.chart, source.directory.disableExtensionFilter, source.directory.exclude,
      source.directory.include, source.directory.jsonnet, source.directory.recurse, source.helm.apiVersions,
      source.helm.fileParameters, source.helm.ignoreMissingValueFiles, source.helm.kubeVersion, source.helm.namespace,
      source.helm.parameters, source.helm.releaseName, source.helm.valueFiles, source.helm.values,
      source.helm.valuesObject, source.kustomize.apiVersions, source.kustomize.commonAnnotations,
      source.kustomize.commonAnnotationsEnvsubst, source.kustomize.commonLabels, source.kustomize.components,
      source.kustomize.ignoreMissingComponents, source.kustomize.images, source.kustomize.kubeVersion,
      source.kustomize.labelIncludeTemplates, source.kustomize.labelWithoutSelector, source.kustomize.namePrefix,
      source.kustomize.nameSuffix, source.kustomize.namespace, source.kustomize.patches, source.kustomize.replicas,
      source.path, source.plugin, source.ref, source.repoURL, source.targetRevision,
      syncPolicy.managedNamespaceMetadata, syncPolicy.syncOptions]
    harmless: [ignoreDifferences, info, project, revisionHistoryLimit, source.helm.passCredentials, source.helm.skipCrds,
      source.helm.skipSchemaValidation, source.helm.skipTests, source.helm.version,
      source.kustomize.forceCommonAnnotations, source.kustomize.forceCommonLabels, source.kustomize.version, source.name,
      source.tagPrefix, sourceHydrator.hydrateTo, sourceHydrator.syncSource, syncPolicy.automated, syncPolicy.retry]
  ApplicationSet:  # `generators` also stands for those within a matrix or a merge
    followed: [generators.clusters.flatList, generators.clusters.selector, generators.clusters.template,
      generators.clusters.values, generators.git.directories, generators.git.files, generators.git.pathParamPrefix,
      generators.git.repoURL, generators.git.template, generators.git.values, generators.list.elements,
      generators.list.elementsYaml, generators.list.template, generators.matrix.template, generators.merge.mergeKeys,
      generators.merge.template, generators.selector, goTemplate, goTemplateOptions, template, templatePatch]
    unjudged: [generators.clusterDecisionResource, generators.plugin, generators.pullRequest, generators.scmProvider]
    harmless: [applyNestedSelectors, generators.git.requeueAfterSeconds, generators.git.revision,
      ignoreApplicationDifferences, preservedFields, strategy, syncPolicy]

# Tools that are never run, so that what they deploy is listed as not judged. A file is theirs if its path ends as
# `file` says and its text has `holds`; both are regular expressions, and `holds` may be a list of the parts of one.
# `kinds` are their objects, as GROUP/KIND.
others:
  - tool: helmfile
    file: '(?:helmfile[^/]*|helmfile\.d/[^/]+)\.(?:ya?ml|gotmpl)'
    holds: '^(?:releases|helmfiles|bases):|^ *\{\{'
    advice: pipe `helmfile template` to `check -`
  - tool: helmfile
    file: '[^/]+\.(?:ya?ml|gotmpl)'
    holds: '^releases:[\s\S]{0,2000}?\schart: '
    advice: pipe `helmfile template` to `check -`
  - {tool: Helmwave, file: 'helmwave\.ya?ml(?:\.tpl)?', holds: '^releases:'}
  - {tool: Helmsman, file: '[^/]+\.(?:ya?ml|toml)', holds: '^\[?helmRepos[:\]]'}
  - tool: Fleet
    file: 'fleet\.ya?ml'
    holds: '^(?:helm|kustomize|targetCustomizations):'
    kinds: [fleet.cattle.io/GitRepo, fleet.cattle.io/Bundle, fleet.cattle.io/HelmOp]
  - {tool: Skaffold, file: 'skaffold[^/]*\.ya?ml', holds: '(?:^ +|[{,] *)helm:'}
  - {tool: DevSpace, file: 'devspace\.ya?ml', holds: '^deployments:'}
  - {tool: Kluctl, file: 'helm-chart\.ya?ml', holds: '^helmChart:', kinds: [gitops.kluctl.io/KluctlDeployment]}
  - {tool: Tanka, file: 'spec\.json|main\.jsonnet', holds: 'tanka\.dev/', advice: pipe `tk show` to `check -`}
  - {tool: cdk8s, file: 'cdk8s\.ya?ml', holds: '^app:'}
  - {tool: Timoni, file: '[^/]+\.cue', holds: '^\s*instances: *\{[^$]{0,400}?module:'}
  - {tool: kpt, file: 'Kptfile', holds: '^ +mutators:'}
  - tool: Terraform
    file: '[^/]+\.(?:tf|tofu)'
    holds:
      - '^resource +'
      - &terraform-resource '"(?:helm_release|kubectl_manifest|kubernetes_(?:manifest|pod|deployment|stateful_set|daemon_?set|job|cron_job)(?:_v1)?)"'
  - tool: Terraform
    file: '[^/]+\.(?:tf|tofu)\.json'
    holds: [*terraform-resource, ' *:']
  - tool: Pulumi
    file: 'Pulumi\.ya?ml'
    holds: '^ +type: kubernetes:(?:helm\.sh|apps|batch)/'
  - {tool: Ansible, file: '[^/]+\.ya?ml', holds: '^[ -]*(?:kubernetes\.core|community\.kubernetes)\.helm:'}
  - {tool: the Helm controller of K3s and RKE2, kinds: [helm.cattle.io/HelmChart, helm.cattle.io/HelmChartConfig]}
  - {tool: k0s, kinds: [helm.k0sproject.io/Chart]}
  - {tool: Flux 1, kinds: [helm.fluxcd.io/HelmRelease]}
  - {tool: the Flux Operator, kinds: [fluxcd.controlplane.io/ResourceSet]}
  - {tool: Carvel, kinds: [kappctrl.k14s.io/App, packaging.carvel.dev/PackageInstall]}
  - {tool: Crossplane, kinds: [helm.crossplane.io/Release, helm.m.crossplane.io/Release]}
  - {tool: Config Sync, kinds: [configsync.gke.io/RootSync, configsync.gke.io/RepoSync]}
  - {tool: Sveltos, kinds: [config.projectsveltos.io/ClusterProfile, config.projectsveltos.io/Profile]}
  - {tool: Cluster API, kinds: [addons.cluster.x-k8s.io/HelmChartProxy]}
  - {tool: KubeVela, kinds: [core.oam.dev/Application]}
