"""Flux's Kustomizations and HelmReleases."""

import base64

import pytest

from tests.support.processes import json_of
from tests.support.repositories import (
    NFS_VOLUME,
    REMOTE,
    TEMPLATE,
    application,
    as_text,
    asking_patch,
    chart,
    checkout,
    deployment,
    flux_kustomization,
    flux_source,
    helm_release,
    line_at,
    resource,
)
from userns_guard.documents.reader import parse
from userns_guard.sources.files import ClusterFacts
from userns_guard.sources.repository.errors import RenderError
from userns_guard.sources.repository.substitution import substitute

POD = "spec.template.spec"
CHART = chart("charts/web")
ENCRYPTED = "ENC[AES256_GCM,data:abc,iv:def,tag:ghi,type:str]"


def test_a_kustomization_with_all_that_flux_adds(render):
    claim = resource("v1", "PersistentVolumeClaim", "${APP}", spec={"storageClassName": "${CLASS:=fast}"})
    apps = flux_kustomization(
        "web",
        "./apps/web",
        targetNamespace="shop",
        components=["../../claim"],
        patches=[{"patch": as_text(asking_patch("any")), "target": {"kind": "Deployment"}}],
        postBuild={"substitute": {"APP": "web"}, "substituteFrom": [{"kind": "ConfigMap", "name": "settings"}]},
    )
    result = render(
        {
            "cluster/apps.yaml": (apps, flux_kustomization("settings", "./settings")),
            "settings/all.yaml": resource("v1", "ConfigMap", "settings", "flux-system", data={"USER": "70000"}),
            "apps/web/deep/web.yaml": deployment(securityContext={"runAsUser": "${USER}"}),
            "claim/kustomization.yaml": {"kind": "Component", "resources": ["pvc.yaml"]},
            "claim/pvc.yaml": claim,
        }
    )
    (made,) = [item for item in result.objects if item.kind == "PersistentVolumeClaim"]
    assert (made.namespace, made.name, made.data["spec"]) == ("shop", "web", {"storageClassName": "fast"})
    assert (result.names, result.pod["hostUsers"], result.pod["securityContext"]) == (
        ["shop/web"],
        False,
        {"runAsUser": 70000},
    )
    assert line_at(*result.only.place(f"{POD}.securityContext.runAsUser")) == "runAsUser: ${USER}"


def test_a_bootstrapped_cluster_deploys_itself_once(render, repo):
    sync = (
        flux_source("GitRepository", "flux-system", "flux-system", url=REMOTE),
        flux_kustomization("flux-system", "./prod"),
    )
    result = render(
        {
            "prod/flux-system/kustomization.yaml": {"resources": ["gotk-sync.yaml", "gotk-components.yaml"]},
            "prod/flux-system/gotk-sync.yaml": sync,
            "prod/flux-system/gotk-components.yaml": deployment("controller", "flux-system"),
            "prod/apps.yaml": flux_kustomization("apps", "./apps"),
            "apps/web.yaml": helm_release(),
        }
        | CHART
    )
    assert (result.names, result.unjudged) == (["flux-system/controller", "shop/web"], [])
    assert {item.origin.root for item in result.objects} == {str(repo / "prod/flux-system")}


def test_each_cluster_gets_its_own_settings(render):
    def cluster(name):
        settings = resource("v1", "ConfigMap", "settings", "flux-system", data={"NAME": name})
        apps = flux_kustomization(
            "apps", "./apps", postBuild={"substituteFrom": [{"kind": "ConfigMap", "name": "settings"}]}
        )
        return {f"clusters/{name}/apps.yaml": apps, f"clusters/{name}/settings.yaml": settings}

    files = cluster("dev") | cluster("prod") | {"apps/web.yaml": deployment("web-${NAME}")}
    assert render(files).names == ["default/web-dev", "default/web-prod"]
    assert render(files, "clusters/prod").names == ["default/web-prod"]


def test_kustomizations_that_deploy_each_other(render):
    files = {"a/b.yaml": flux_kustomization("b", "./b"), "b/a.yaml": flux_kustomization("a", "./a")}
    result = render(files | {"a/web.yaml": deployment()})
    assert (result.names, "cycle" in result.problem.reason) == (["default/web"], True)


def test_another_repository_is_unjudged_but_no_error(render):
    source = flux_source("GitRepository", "flux-system", "flux-system", url="https://git.example.org/other")
    problem = render({"all.yaml": (source, flux_kustomization("other", "./deploy"))}).problem
    assert (problem.name, problem.failed, "not a Git remote" in problem.reason) == ("other", False, True)


def test_an_artifact_that_is_copied_from_this_repository(render):
    spec = {
        "sources": [{"alias": "git", "kind": "GitRepository", "name": "flux-system"}],
        "artifacts": [{"name": "apps", "copy": [{"from": "@git/apps/**", "to": "@artifact/"}]}],
    }
    generator = resource("source.extensions.fluxcd.io/v1beta1", "ArtifactGenerator", "all", "flux-system", spec=spec)
    apps = flux_kustomization(
        "apps", "./prod", targetNamespace="shop", sourceRef={"kind": "ExternalArtifact", "name": "apps"}
    )
    assert render({"cluster.yaml": (generator, apps), "apps/prod/web.yaml": deployment()}).names == ["shop/web"]


def test_values_are_layered_as_in_flux(render):
    secret = base64.b64encode(b"web:3").decode()
    release = helm_release(
        targetNamespace="prod",
        values={"image": "web:2", "args": ["inline"], "volumes": [NFS_VOLUME]},
        valuesFrom=[
            {"kind": "ConfigMap", "name": "values"},
            {"kind": "Secret", "name": "image", "valuesKey": "name", "targetPath": "image"},
            {"kind": "Secret", "name": "absent", "optional": True},
        ],
    )
    kustomization = {
        "namespace": "shop",
        "resources": ["release.yaml"],
        "configMapGenerator": [
            {"name": "values", "files": ["values.yaml"], "options": {"disableNameSuffixHash": True}}
        ],
    }
    files = {"app/release.yaml": (release, resource("v1", "Secret", "image", data={"name": secret}))}
    result = render(
        CHART | files | {"app/kustomization.yaml": kustomization, "app/values.yaml": "args: [file]\nhostUsers: false\n"}
    )
    assert (result.names, result.pod["containers"]) == (
        ["prod/prod-web"],
        [
            {
                "name": "app",
                "image": "web:2",
                "args": ["inline"],
                "volumeMounts": [{"name": "media", "mountPath": "/data"}],
            }
        ],
    )
    assert line_at(*result.only.place(f"{POD}.hostUsers")) == "hostUsers: false"
    assert line_at(*result.only.place(f"{POD}.volumes[0]")) == "- name: media"
    assert line_at(*result.only.place()) == "apiVersion: helm.toolkit.fluxcd.io/v2"


def test_a_post_renderer(render):
    patches = [{"patch": as_text(asking_patch())}]
    result = render(CHART | {"r.yaml": helm_release(postRenderers=[{"kustomize": {"patches": patches}}])})
    assert (result.pod["hostUsers"], result.only.origin.release, result.names) == (False, "web", ["shop/web"])


@pytest.mark.parametrize(
    ("others", "reason"),
    [
        ((), "does not hold Secret shop/values"),
        ((resource("v1", "Secret", "values", "shop", data={"values.yaml": ENCRYPTED}),), "is encrypted"),
    ],
)
def test_values_that_the_repository_does_not_hold(render, others, reason):
    result = render(CHART | {"r.yaml": (helm_release(valuesFrom=[{"kind": "Secret", "name": "values"}]), *others)})
    problem = result.problem
    assert (reason in problem.reason, problem.failed, line_at(problem.file, problem.line)) == (
        True,
        False,
        "- kind: Secret",
    )
    assert [item.origin.incomplete for item in result.deployments] == [True]


def test_an_unknown_variable_is_listed_only_where_a_verdict_may_depend_on_it(render):
    apps = flux_kustomization("apps", "./apps", postBuild={"substituteFrom": [{"kind": "Secret", "name": "vars"}]})
    harmless, grave = (
        helm_release("a", values={"args": ["${DOMAIN}"]}),
        helm_release("b", values={"hostUsers": "${ASK}"}),
    )
    problem = render(CHART | {"cluster.yaml": apps, "apps/all.yaml": (harmless, grave)}).problem
    assert problem.reason.startswith("HelmRelease b needs ${ASK}, but the repository does not hold Secret flux-system/")
    assert line_at(problem.file, problem.line) == "hostUsers: ${ASK}"


def test_a_field_of_the_wrong_type(render):
    problem = render(CHART | {"r.yaml": helm_release(valuesFrom="values")}).problem
    assert (problem.reason.startswith("spec.valuesFrom is not valid"), line_at(problem.file, problem.line)) == (
        True,
        "valuesFrom: values",
    )


@pytest.mark.parametrize(
    ("text", "result"),
    [
        ("${A} $A $${A} {}", "one.two $A ${A} {}"),
        ("${B:=x} ${B:-${A}} ${A:=x} <${B}>", "x one.two one.two <>"),
        ("${A^^} ${A^} ${#A} ${A:4} ${A:1:2}", "ONE.TWO One.two 7 two ne"),
        ("${A#*.} ${A%.*} ${A/o/0} ${A//o/0}", "two one 0ne.two 0ne.tw0"),
    ],
)
def test_substitution(text, result):
    assert substitute(text, lambda name, _, operated: operated({"A": "one.two"}.get(name, ""))) == result


@pytest.mark.parametrize("text", ["${A", "${A:=" * 100])
def test_a_broken_variable(text):
    with pytest.raises(RenderError):
        substitute(text, lambda *_: "")


def test_yaml_that_is_no_manifest_is_left_out_of_a_generated_kustomization(render, repo):
    result = render(
        {"cluster.yaml": flux_kustomization("a", "./a"), "a/web.yaml": deployment(), "a/notes.yaml": "a: b"}
    )
    assert (result.only.name, result.other_files) == ("web", [str(repo / "a/notes.yaml")])


def flux_itself(version):
    return resource("fluxcd.controlplane.io/v1", "FluxInstance", "flux", spec={"distribution": {"version": version}})


def from_secret(path="./apps", **more):
    return flux_kustomization("apps", path, postBuild={"substituteFrom": [{"kind": "Secret", "name": "vars"}], **more})


@pytest.mark.parametrize(("version", "asks"), [("2.x", False), ("2.9.x", False), ("2.6.1", None)])
def test_hooks_are_post_rendered_since_flux_2_9(render, version, asks):
    hook = deployment()
    hook["metadata"]["annotations"] = {"helm.sh/hook": "pre-install"}
    patches = [{"target": {"kind": "Deployment"}, "patch": as_text(asking_patch())}]
    release = helm_release(postRenderers=[{"kustomize": {"patches": patches}}])
    result = render(chart("charts/web", template=as_text(hook)) | {"a.yaml": (release, flux_itself(version))})
    assert result.pod.get("hostUsers") is asks


def test_values_files_replace_the_charts_own(render):
    release = helm_release()
    release["spec"]["chart"]["spec"]["valuesFiles"] = ["charts/web/prod.yaml"]
    values = {"charts/web/values.yaml": {"hostUsers": False}, "charts/web/prod.yaml": {"image": "a", "podLabels": {}}}
    assert "hostUsers" not in render(CHART | values | {"a.yaml": release}).pod


@pytest.mark.parametrize(
    ("order", "inline", "winner"),
    [("tf", {}, "file"), ("ft", {}, "target"), ("ft", {"a": "inline"}, "inline"), ("t", {"a": "inline"}, "target")],
)
def test_a_target_path_applies_in_order_and_beats_only_inline_values_that_it_shares(render, order, inline, winner):
    sources = {"f": {}, "t": {"valuesKey": "one", "targetPath": "podLabels.a"}}
    release = helm_release(
        values={"podLabels": inline} if inline else {},
        valuesFrom=[{"kind": "ConfigMap", "name": "v", **sources[each]} for each in order],
    )
    held = resource("v1", "ConfigMap", "v", "shop", data={"one": "target", "values.yaml": "podLabels: {a: file}"})
    assert (
        render(CHART | {"a.yaml": (release, held)}).only.data["spec"]["template"]["metadata"]["labels"]["a"] == winner
    )


@pytest.mark.parametrize(("version", "failed"), [("2.6.1", []), ("2.x", [False]), ("2.9.0", [True])])
def test_an_unset_variable_fails_since_flux_2_9(render, version, failed):
    apps = flux_kustomization("apps", "./apps", postBuild={"substituteStrategy": "Always"})
    result = render({"a.yaml": (apps, flux_itself(version)), "apps/web.yaml": deployment(hostname="a${UNSET}")})
    assert [entry.failed for entry in result.unjudged] == failed
    assert result.deployments[0].data["spec"]["template"]["spec"]["hostname"] == "a"


def test_variables_come_from_the_cluster_or_a_flag_where_the_repository_has_them_encrypted(render):
    encrypted = resource("v1", "Secret", "vars", "flux-system", stringData={"GID": ENCRYPTED})
    files = {
        "a.yaml": (from_secret(), encrypted),
        "apps/web.yaml": deployment(securityContext={"fsGroup": "${GID:=1}"}),
    }
    assert "needs ${GID}, but Secret flux-system/vars is encrypted" in render(files).problem.reason
    given = parse(as_text(encrypted | {"stringData": {"GID": "2"}}), "cluster.yaml")
    assert render(files, cluster=ClusterFacts(objects=given)).pod["securityContext"] == {"fsGroup": 2}
    assert render(files, variables={"GID": "3"}).pod["securityContext"] == {"fsGroup": 3}


def test_a_default_that_decides_a_verdict_is_not_taken_for_a_variable_that_may_be_set(render):
    files = {"a.yaml": from_secret(), "apps/web.yaml": deployment(hostname="${NAME:=a}", hostPID="${PID:=false}")}
    assert "needs ${PID}" in render(files).problem.reason


def from_settings(*sources, **more):
    """The repository holds the ConfigMap `settings`, and no other source."""
    named = [{"kind": "ConfigMap" if name == "settings" else "Secret", "name": name} for name in sources]
    settings = resource("v1", "ConfigMap", "settings", "flux-system", data={"A": "1000"})
    return {"a.yaml": (flux_kustomization("apps", "./apps", postBuild={"substituteFrom": named, **more}), settings)}


AS_USER = deployment(securityContext={"runAsUser": "${A}"})


@pytest.mark.parametrize(
    "user",
    [
        AS_USER,
        deployment(securityContext={"supplementalGroups": ["${A:=1}"]}),
        resource("v1", "PersistentVolumeClaim", "data", spec={"storageClassName": "class-${A}"}),
        resource("v1", "ConfigMap", "values", data={"values.yaml": "app:\n  uid: ${A}\n"}),
    ],
)
def test_a_missing_source_may_override_a_variable_that_decides_a_verdict(repo, user):
    checkout(repo, from_settings("settings", "vars") | {"apps/a.yaml": user})
    (entry,) = json_of("check", "--render", repo, "--fail-on", "uncertain", status=1)["unjudged"]
    assert entry["reason"] == (
        "${A} may be overridden, as the repository does not hold Secret flux-system/vars; "
        "give it with --from or --substitute"
    )
    assert line_at(entry["file"], entry["line"]) == "substituteFrom:"


def test_a_variable_that_may_be_overridden_is_judged_with_the_value_that_is_known(render):
    generator = {"name": "vars", "envs": ["https://example.invalid/v"], "options": {"disableNameSuffixHash": True}}
    made = {"vars/kustomization.yaml": {"namespace": "flux-system", "secretGenerator": [generator]}}
    made["b.yaml"] = flux_kustomization("vars", "./vars")
    result = render(from_settings("settings", "vars") | made | {"apps/a.yaml": AS_USER})
    assert "may be overridden, as Secret flux-system/vars is made from a file" in result.problem.reason
    assert result.deployments[0].data["spec"]["template"]["spec"]["securityContext"] == {"runAsUser": 1000}


@pytest.mark.parametrize(
    ("files", "user", "options"),
    [
        (from_settings("vars", "settings"), AS_USER, {}),
        (from_settings("settings", "vars", "settings"), AS_USER, {}),
        (from_settings("settings", "vars", substitute={"A": "1"}), AS_USER, {}),
        (from_settings("settings", "vars"), AS_USER, {"variables": {"A": "1"}}),
        (
            from_settings("settings", "vars"),
            AS_USER,
            {"cluster": ClusterFacts(objects=parse(as_text(resource("v1", "Secret", "vars")), "cluster.yaml"))},
        ),
        (from_settings("settings", "vars"), deployment("web-${A}", hostname="a${A}"), {}),
        (from_settings("settings", "vars"), deployment(volumes=[NFS_VOLUME | {"nfs": {"server": "a${A}"}}]), {}),
    ],
)
def test_a_variable_that_is_certain_or_decides_nothing_is_not_listed(render, files, user, options):
    assert render(files | {"apps/a.yaml": user}, **options).only


def test_an_unknown_variable_is_followed_through_a_config_map(render):
    release = helm_release(valuesFrom=[{"kind": "ConfigMap", "name": "v"}])
    held = resource("v1", "ConfigMap", "v", "shop", data={"values.yaml": "hostUsers: ${ASK}\n"})
    assert "needs ${ASK}" in render(CHART | {"a.yaml": from_secret(), "apps/a.yaml": (release, held)}).problem.reason


def test_values_from_a_remote_file_are_listed(render):
    generator = {
        "name": "v",
        "files": ["values.yaml=https://example.invalid/v"],
        "options": {"disableNameSuffixHash": True},
    }
    files = {
        "app/kustomization.yaml": {"namespace": "shop", "resources": ["a.yaml"], "configMapGenerator": [generator]},
        "app/a.yaml": helm_release(valuesFrom=[{"kind": "ConfigMap", "name": "v"}]),
    }
    assert "a file that the repository does not hold" in render(CHART | files).problem.reason


@pytest.mark.parametrize(
    ("ignore", "source"),
    [
        ({".sourceignore": "/apps/old/\n"}, {}),
        ({".sourceignore": "*.yaml\n", "apps/.sourceignore": "!/web.yaml\n"}, {}),
        ({}, {"ignore": "old"}),
    ],
)
def test_ignored_files_are_not_deployed(render, ignore, source):
    cluster = (
        flux_kustomization("apps", "./apps"),
        flux_source("GitRepository", "flux-system", "flux-system", url=REMOTE, **source),
    )
    files = {"a.yaml": cluster, "apps/web.yaml": deployment(), "apps/old/db.yaml": deployment("db")}
    assert render(files | ignore).only.name == "web"


def test_children_are_rendered_only_as_their_parent_patches_them(render):
    patch = [{"op": "add", "path": "/spec/sourceRef", "value": {"kind": "GitRepository", "name": "flux-system"}}]
    parent = flux_kustomization("root", "./cluster", patches=[{"target": {"name": "apps"}, "patch": as_text(patch)}])
    child = flux_kustomization("apps", "./apps", sourceRef=None)
    files = {"cluster/kustomization.yaml": {"resources": ["a.yaml"]}, "cluster/a.yaml": (parent, child)}
    assert render(files | {"apps/web.yaml": deployment()}).only.origin.deployer.name == "apps"


@pytest.mark.parametrize(
    ("values", "is_listed"),
    [
        ({"server": {"mode": "${A}"}}, True),
        ({"configReloader": {"hostPID": "${A}"}}, True),
        ({"mode": "${A^^}"}, True),
        ({"mode": "${A:0:2}"}, True),
        ({"server": {"ingress": {"name": "${A}"}}}, False),
        ({"persistence": {"media": {"server": "${A}"}}}, False),
    ],
)
def test_an_unknown_variable_is_found_in_any_component_and_form(render, values, is_listed):
    result = render(CHART | {"a.yaml": from_secret(), "apps/a.yaml": helm_release(values=values)})
    assert ["needs ${A}" in entry.reason for entry in result.unjudged] == [True] * is_listed


@pytest.mark.parametrize(("key", "is_listed"), [("shares", True), ("greeting", False)])
def test_an_unknown_variable_in_a_charts_config_is_listed_if_the_pods_depend_on_it(render, key, is_listed):
    template = TEMPLATE + '      hostPID: {{ eq (toString .Values.config.shares) "true" }}\n'
    files = {"a.yaml": from_secret(), "apps/a.yaml": helm_release(values={"config": {key: "${A}"}})}
    result = render(chart("charts/web", template=template) | files)
    assert ["needs ${A}" in entry.reason for entry in result.unjudged] == [True] * is_listed


def test_the_default_of_a_charts_user_is_not_taken_for_a_variable_that_may_be_set(render):
    files = {"a.yaml": from_secret(), "apps/a.yaml": helm_release(values={"uid": "${UID:=1000}"})}
    assert "needs ${UID}" in render(CHART | files).problem.reason


def test_a_hook_that_only_an_upgrade_runs_is_rendered_where_helm_upgrades(render):
    hook = "{{ if .Release.IsUpgrade }}\napiVersion: batch/v1\nkind: Job\nmetadata: {name: migrate}\n{{ end }}"
    files = CHART | {"charts/web/templates/hook.yaml": hook}
    for deployer, jobs in (helm_release(), 1), (application(path="charts/web"), 0):
        result = render(files | {"a.yaml": deployer})
        assert (result.only.name, sum(item.kind == "Job" for item in result.objects)) == ("web", jobs)
