"""Argo CD's generators and templates."""

import pytest

from tests.support.processes import json_of
from tests.support.repositories import REMOTE, application, checkout, deployment, flux_kustomization, line_at, resource

APPS = {f"apps/{team}/web.yaml": deployment() for team in "ab"}
DIRECTORIES = {"git": {"repoURL": REMOTE, "directories": [{"path": "apps/*"}]}}


def elements(*names, **more):
    return {"list": {"elements": [{"name": name, **more} for name in names]}}


def application_set(generator, name="{{name}}", path=None, **spec):
    template = {"metadata": {"name": name}, "spec": application(name, name, path=path or f"apps/{name}")["spec"]}
    spec |= {"generators": [generator], "template": template}
    return resource("argoproj.io/v1alpha1", "ApplicationSet", "all", "argocd", spec=spec)


def cluster(name, **labels):
    secret = resource("v1", "Secret", name, "argocd", stringData={"name": name, "server": f"https://{name}"})
    secret["metadata"]["labels"] = {"argocd.argoproj.io/secret-type": "cluster", **labels}
    return secret


def namespaces(result):
    assert result.unjudged == []
    return sorted(item.namespace for item in result.deployments if item.origin.deployer)


@pytest.mark.parametrize(
    ("generator", "name", "is_go"),
    [
        (elements("a", "b"), "{{name}}", False),
        (DIRECTORIES, "{{ path.basename }}", False),
        (DIRECTORIES, "{{ .path.basename }}", True),
        (DIRECTORIES, "{{ index .path.segments 1 | upper | normalize }}", True),
        (elements("A!", "B"), '{{ slugify .name }}{{ if hasKey . "normalize" }}x{{ end }}', True),
        (elements("A xyz", "B xyz"), "{{ .name | slugify 3 }}", True),
        (elements("Ax", "Bx"), "{{ slugify 1 false .name }}", True),
        ({"git": DIRECTORIES["git"] | {"pathParamPrefix": "app"}}, "{{app.path[1]}}", False),
        ({"git": {"repoURL": REMOTE, "files": [{"path": "teams/**/*.json"}]}}, "{{team.name}}", False),
        ({"git": {"repoURL": REMOTE, "files": [{"path": "teams/*.json"}]}}, "{{.team.name}}", True),
        ({"list": {"elementsYaml": "[{name: a}, {name: b}]"}}, "{{.name}}", True),
        (
            elements("a", "b", "c")
            | {"selector": {"matchExpressions": [{"key": "name", "operator": "NotIn", "values": ["c"]}]}},
            "{{name}}",
            False,
        ),
        (
            {
                "matrix": {
                    "generators": [
                        elements("apps"),
                        {
                            "git": {
                                "repoURL": REMOTE,
                                "directories": [{"path": "{{.name}}/*"}],
                                "values": {"team": "{{.path.basename}}"},
                            }
                        },
                    ]
                }
            },
            "{{.values.team}}",
            True,
        ),
        (
            {"merge": {"mergeKeys": ["name"], "generators": [elements("x", "y", to="a"), elements("y", "z", to="b")]}},
            "{{to}}",
            False,
        ),
    ],
)
def test_generators_and_templates(render, generator, name, is_go):
    files = APPS | {f"teams/{team}/team.json": f'{{"team": {{"name": "{team}"}}}}' for team in "ab"}
    assert namespaces(render(files | {"set.yaml": application_set(generator, name, goTemplate=is_go)})) == ["a", "b"]


def test_a_template_patch_and_a_generators_own_template(render):
    generator = elements("a", "b")
    generator["list"]["template"] = {"metadata": {}, "spec": {"project": "", "destination": {"namespace": "own"}}}
    patch = '{{ if eq .name "b" }}spec: {destination: {namespace: patched}}{{ end }}'
    made = application_set(generator, "{{.name}}", goTemplate=True, templatePatch=patch)
    assert namespaces(render(APPS | {"set.yaml": made})) == ["own", "patched"]


@pytest.mark.parametrize(
    ("selector", "secrets", "expected"),
    [
        ({}, (), ["in-cluster"]),
        ({}, (cluster("eu"),), ["eu", "in-cluster"]),
        ({"matchLabels": {"env": "prod"}}, (cluster("eu", env="prod"), cluster("us", env="dev")), ["eu"]),
    ],
)
def test_clusters_come_from_their_secrets(render, selector, secrets, expected):
    made = application_set({"clusters": {"selector": selector}}, path="apps/a")
    files = {"set.yaml": made, "z/kustomization.yaml": {"resources": ["all.yaml"]}, "z/all.yaml": secrets}
    assert namespaces(render(APPS | files)) == expected


@pytest.mark.parametrize(
    ("generator", "name", "line"),
    [
        ({"pullRequest": {}}, "a", "- pullRequest: {}"),
        ({"clusters": {"selector": {"matchLabels": {"env": "prod"}}}}, "a", "- clusters:"),
        (elements("a"), "{{ nosuch .name }}", "- list:"),
    ],
)
def test_what_cannot_be_generated_here_is_listed(render, generator, name, line):
    problem = render({"set.yaml": application_set(generator, name, goTemplate=True)}).problem
    assert (problem.kind, problem.failed, line_at(problem.file, problem.line)) == ("ApplicationSet", False, line)


def git(**rules):
    return {"git": {"repoURL": REMOTE, **{field: [{"path": path} for path in paths] for field, paths in rules.items()}}}


def matrix(*generators):
    return {"matrix": {"generators": generators}}


@pytest.mark.parametrize(
    ("generator", "cause"),
    [
        (git(directories=["services/*"]), "no folder of this checkout matches services/*"),
        (git(files=["apps/*/config.json"]), "no file of this checkout matches apps/*/config.json"),
        (git(), "its git generator names no directories and no files"),
        (matrix(git(directories=["services/*"]), elements("a")), "no folder of this checkout matches services/*"),
        (matrix(elements("x"), git(directories=["{{name}}/*"])), "no folder of this checkout matches x/*"),
        ({"merge": {"mergeKeys": ["path"], "generators": [git(files=["x.json"])]}}, "no file of this checkout"),
    ],
)
def test_a_git_generator_that_matches_nothing_is_listed(repo, generator, cause):
    checkout(repo, APPS | {"set.yaml": application_set(generator, "{{path.basename}}")})
    (entry,) = json_of("check", "--render", repo, "--fail-on", "uncertain", status=1)["unjudged"]
    assert cause in entry["reason"]
    assert (entry["kind"], line_at(entry["file"], entry["line"]).lstrip("- ")) == ("ApplicationSet", "git:")


@pytest.mark.parametrize(
    ("generator", "expected"),
    [
        (git(directories=["later/*"]), []),
        (git(directories=["apps/a", "services/*"]), ["a"]),
        ({"git": {"repoURL": REMOTE, "directories": [{"path": "apps/*"}, {"path": "apps/*", "exclude": True}]}}, []),
        (DIRECTORIES | {"selector": {"matchLabels": {"path.basename": "c"}}}, []),
        (matrix(elements("a", "c"), git(directories=["apps/{{name}}"])), ["a"]),
    ],
)
def test_what_a_git_generator_plainly_leaves_out_is_not_listed(render, generator, expected):
    files = APPS | {"later/.gitkeep": "", "set.yaml": application_set(generator, "{{path.basename}}")}
    assert namespaces(render(files)) == expected


def test_a_git_generators_paths_start_above_the_folder_that_is_rendered(repo):
    checkout(repo, APPS | {"clusters/prod/set.yaml": application_set(DIRECTORIES, "{{path.basename}}")})
    result = json_of("check", "--render", repo / "clusters/prod")
    assert (sorted(each["namespace"] for each in result["workloads"]), result["unjudged"]) == (["a", "b"], [])


@pytest.mark.parametrize(
    "deployer",
    [
        application_set(git(directories=["apps/*", "vendor/shop/*"]), "{{path.basename}}", "{{path}}"),
        application_set(git(directories=["vendor/*"]), "{{path.basename}}", "{{path}}"),
        application(path="vendor", directory={"recurse": True}),
        flux_kustomization("shop", "./vendor/shop"),
    ],
)
def test_a_submodule_that_is_not_checked_out_is_listed(repo, deployer):
    checkout(repo, APPS | {".gitmodules": '[submodule "shop"]\n\tpath = vendor/shop\n', "argo.yaml": deployer})
    (repo / "vendor/shop").mkdir(parents=True)
    (entry,) = json_of("check", "--render", repo)["unjudged"]
    assert "vendor/shop is a Git submodule that is not checked out" in entry["reason"]
    checkout(repo, {"vendor/shop/cart/web.yaml": deployment()})
    assert json_of("check", "--render", repo)["unjudged"] == []


@pytest.mark.parametrize("generator", [git(directories=["../apps/*"]), git(files=["../apps/*/web.yaml"])])
def test_a_git_generator_matches_nothing_above_where_its_paths_start(render, generator):
    result = render(APPS | {"prod/set.yaml": application_set(generator, "{{path.basename}}")}, "prod")
    assert "of this checkout matches ../apps/" in result.problem.reason
