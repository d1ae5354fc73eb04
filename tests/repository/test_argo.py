"""Argo CD's Applications."""

import json

import pytest

from tests.support.repositories import (
    REMOTE,
    application,
    as_text,
    asking_patch,
    chart,
    deployment,
    line_at,
    resource,
)

CHART = chart("charts/web")


def test_values_are_layered_as_in_argo_cd(render, repo):
    helm = {
        "releaseName": "front",
        "valueFiles": ["prod.yaml", "absent.yaml"],
        "ignoreMissingValueFiles": True,
        "values": "image: ignored",
        "valuesObject": {"args": ["a", "b"]},
        "parameters": [
            {"name": "args[1]", "value": "7"},
            {"name": r"podLabels.a\.b", "value": "true", "forceString": True},
        ],
    }
    files = {
        "app.yaml": application(path="charts/web", helm=helm),
        "charts/web/prod.yaml": {"hostUsers": False, "args": ["x"]},
    }
    result = render(CHART | files)
    assert (result.names, result.pod["containers"]) == (
        ["shop/front"],
        [{"name": "app", "image": "web:1", "args": ["a", 7]}],
    )
    assert result.only.data["spec"]["template"]["metadata"]["labels"] == {"app": "front", "a.b": "true"}
    assert result.only.place("spec.template.spec.hostUsers") == (str(repo / "charts/web/prod.yaml"), 1)
    assert result.other_files == []


def test_a_remote_chart_with_values_from_this_repository(render, server):
    remote = {"repoURL": server.repository, "chart": "web", "helm": {"valueFiles": ["$git/values/web.yaml"]}}
    app = application(sources=[remote, {"repoURL": REMOTE, "ref": "git"}])
    result = render({"app.yaml": app, "values/web.yaml": {"hostUsers": False}})
    assert (result.pod["hostUsers"], result.only.origin.source) == (False, ("spec", "sources", 0))


def test_a_missing_values_file(render):
    result = render(CHART | {"app.yaml": application(path="charts/web", helm={"valueFiles": ["absent.yaml"]})})
    problem = result.problem
    assert (result.names, problem.failed, line_at(problem.file, problem.line)) == ([], True, "- absent.yaml")


def test_a_values_file_is_never_fetched(render, server):
    helm = {"valueFiles": [f"{server.repository}/index.yaml"]}
    assert "is remote" in render(CHART | {"app.yaml": application(path="charts/web", helm=helm)}).problem.reason
    assert server.requests == []


def test_kustomize_options(render):
    options = {"namePrefix": "p-", "images": ["web=mirror/web:2"], "patches": [{"patch": as_text(asking_patch())}]}
    files = {"base/kustomization.yaml": {"resources": ["web.yaml"]}, "base/web.yaml": deployment()}
    result = render(files | {"app.yaml": application(path="base", kustomize=options)})
    assert (result.names, result.pod["hostUsers"], result.pod["containers"][0]["image"]) == (
        ["shop/p-web"],
        False,
        "mirror/web:2",
    )


def test_a_directory(render):
    files = {f"plain/{path}.yaml": deployment(path[-1]) for path in ("a", "deep/b", "old/c")}
    app = application(path="plain", directory={"recurse": True, "exclude": "{old/*,none}"})
    assert render(files | {"app.yaml": app}).names == ["shop/a", "shop/b"]


def test_a_chart_of_applications(render):
    apps = chart("apps", "apps", template=as_text(application(path="charts/web")))
    assert render(CHART | apps).names == ["shop/web"]


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ({"plugin": {"name": "cue"}}, "plugins are never run"),
        ({"repoURL": "https://git.example.org/b"}, "not a Git remote"),
    ],
)
def test_what_is_out_of_reach(render, source, reason):
    problem = render({"app.yaml": application(path="cue", **source), "cue/a.cue": ""}).problem
    assert (problem.kind, problem.failed, reason in problem.reason) == ("Application", False, True)


BOTH = CHART | {
    "charts/web/kustomization.yaml": {"resources": ["made.yaml"]},
    "charts/web/made.yaml": deployment("made"),
}


@pytest.mark.parametrize(
    ("blocks", "name"),
    [({}, "made"), ({"directory": {"recurse": False}, "helm": {}}, "made"), ({"helm": {"releaseName": "a"}}, "a")],
)
def test_a_kustomization_beats_a_chart_and_a_helm_setting_beats_both(render, blocks, name):
    assert render(BOTH | {"app.yaml": application(path="charts/web", **blocks)}).only.name == name


@pytest.mark.parametrize(
    ("options", "image"),
    [
        ({"valueFiles": ["env/*.yaml"]}, "b"),
        ({"valueFiles": ["/charts/**/?.yaml"]}, "c"),
        ({"valueFiles": ["env/b.yaml", "env/*.yaml"]}, "a"),
        ({"valueFiles": ["no/*.yaml"], "ignoreMissingValueFiles": True}, "web:1"),
        ({"values": "image: hidden", "valuesObject": {}}, "web:1"),
        ({"parameters": [{"name": "image", "value": "${ARGOCD_APP_SOURCE_PATH}$UNSET"}]}, "charts/web"),
    ],
)
def test_which_values_count(render, options, image):
    files = {f"charts/web/env/{name}.yaml": {"image": name[-1]} for name in ("a", "b", "a/c")}
    result = render(CHART | files | {"app.yaml": application(path="charts/web", helm=options)})
    assert result.pod["containers"][0]["image"] == image


def test_a_marked_file_is_skipped(render):
    files = {"app/web.yaml": deployment(), "app/sample.yaml": "# +argocd:skip-file-rendering\nkind: {{ ["}
    assert render(files | {"app.yaml": application(path="app")}).only.name == "web"


def test_a_hydrators_dry_source_is_rendered_without_its_missing_components(render):
    made = application(path="app", kustomize={"components": ["../absent"], "ignoreMissingComponents": True})
    made["spec"]["sourceHydrator"] = {"drySource": made["spec"].pop("source"), "syncSource": {"path": "out"}}
    files = {"app/kustomization.yaml": {"resources": ["web.yaml"]}, "app/web.yaml": deployment()}
    assert render(files | {"app.yaml": made}).only.namespace == "shop"


def test_a_plugin_is_rendered_only_if_it_is_said_to_be_kustomize(render):
    files = {"app/kustomization.yaml": {"resources": ["web.yaml"]}, "app/web.yaml": deployment()}
    files["app.yaml"] = application(path="app", plugin={"name": "with-helm"})
    assert render(files, kustomize_plugins=["other"]).problem.reason.endswith("--kustomize-plugin with-helm")
    assert render(files, kustomize_plugins=["with-helm"]).only.namespace == "shop"


def test_a_chart_that_deploys_itself_is_not_also_a_root(render):
    files = CHART | {"charts/web/templates/app.yaml": application("argo", "ops", path="charts/web")}
    assert render(files).only.identity[2:] == ("ops", "argo")


def test_a_chart_that_deploys_itself_through_a_set_is_no_cycle(render):
    template = {"metadata": {"name": "NAME"}, "spec": application("", "ops", path="charts/NAME")["spec"]}
    generators = [{"git": {"repoURL": REMOTE, "directories": [{"path": "charts/*"}]}}]
    made = resource(
        "argoproj.io/v1alpha1", "ApplicationSet", "all", "ops", spec={"generators": generators, "template": template}
    )
    text = json.dumps(made).replace("NAME", "{{`{{path.basename}}`}}")
    result = render(CHART | chart("charts/db", "db") | {"charts/web/templates/set.yaml": text})
    assert (result.names, result.unjudged) == (["ops/db", "ops/web"], [])


def test_every_pair_of_braces_is_expanded(render):
    files = {f"apps/{name}": deployment(name[0]) for name in ("a.yaml", "b.yml", "c.yaml")}
    files["app.yaml"] = application(path="apps", directory={"include": "{a,{b,d}}.{yaml,yml}"})
    assert render(files).names == ["shop/a", "shop/b"]


def test_braces_in_a_pattern_of_values_files(render):
    helm = {"valueFiles": ["/env/{common,prod}-*.yaml"], "ignoreMissingValueFiles": True}
    files = {"env/prod-1.yaml": {"image": "prod"}, "app.yaml": application(path="charts/web", helm=helm)}
    assert render(chart("charts/web") | files).pod["containers"][0]["image"] == "prod"


@pytest.mark.parametrize("name", ["secrets://secrets.yaml", "secrets+age-import:///key.txt?secrets.yaml"])
def test_a_release_is_judged_without_the_values_that_helm_secrets_decrypts(render, name):
    result = render(chart("charts/web") | {"app.yaml": application(path="charts/web", helm={"valueFiles": [name]})})
    assert (result.names, result.problem.failed, "helm-secrets" in result.problem.reason) == (["shop/web"], False, True)


@pytest.mark.parametrize("field", ["configurations", "crds"])
def test_a_remote_file_that_only_describes_kinds_hides_no_workload(render, field):
    kustomization = {"resources": ["web.yaml"], "namePrefix": "a-", field: ["https://example.invalid/kinds.yaml"]}
    files = {"web/kustomization.yaml": kustomization, "web/web.yaml": deployment(), "a.yaml": application(path="web")}
    result = render(files)
    assert (result.names, result.problem.failed) == (["shop/a-web"], False)


def test_options_beside_the_manifests_win_and_take_the_build_environment(render):
    files = {"base/kustomization.yaml": {"resources": ["web.yaml"]}, "base/web.yaml": deployment()}
    options = {"commonLabels": {"of": "$ARGOCD_APP_NAME$OTHER"}, "labelWithoutSelector": True, "namePrefix": "own-"}
    files["base/.argocd-source-web.yaml"] = {"kustomize": options, "path": "ignored"}
    made = render(files | {"app.yaml": application(path="base", kustomize={"namePrefix": "app-"})}).only
    assert (made.name, made.data["metadata"]["labels"]) == ("own-web", {"of": "web"})
    assert made.data["spec"]["selector"] == {"matchLabels": {"app": "web"}}


@pytest.mark.parametrize(("file", "reasons"), [("values.yaml", []), ("prod.yaml", ["the chart web has no prod.yaml"])])
def test_a_values_file_of_a_remote_chart(render, server, file, reasons):
    app = application(repoURL=server.repository, chart="web", helm={"valueFiles": [file]})
    assert [entry.reason for entry in render({"app.yaml": app}).unjudged] == reasons
