# Publishes the image, the chart and the wheel under this repository's owner. It has never run.
name: release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]

# Each job asks for what it needs, and the two that install Python packages can write nothing.
permissions: {}

jobs:
  test:
    uses: ./.github/workflows/test.yaml
    permissions:
      contents: read

  package:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: read
    outputs:
      version: ${{ steps.chart.outputs.version }}
      registry: ${{ steps.chart.outputs.registry }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Package the chart, with the published image as its default
        id: chart
        run: |
          version=${GITHUB_REF_NAME#v}
          registry=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}
          chart=charts/userns-guard
          if ! { grep -qxF "__version__ = \"$version\"" webhook/userns_guard/__init__.py &&
            grep -qxF "version: $version" $chart/Chart.yaml && grep -qxF "appVersion: $version" $chart/Chart.yaml; }; then
            echo "::error::The tag says $version, but __version__ or Chart.yaml does not. Set them, and tag again."
            exit 1
          fi
          sed -i -e '/No image is published/d' \
            -e "s|^  repository: userns-guard$|  repository: $registry/userns-guard|" $chart/values.yaml
          helm package $chart --destination dist
          printf 'version=%s\nregistry=%s\n' "$version" "$registry" >> "$GITHUB_OUTPUT"
      - name: Build the wheel
        run: python -m pip wheel --no-deps --wheel-dir dist .
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist
          if-no-files-found: error

  push:
    needs: [test, package]
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    permissions:
      contents: read
      packages: write
    env:
      VERSION: ${{ needs.package.outputs.version }}
      REGISTRY: ${{ needs.package.outputs.registry }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - name: Push the image, then the chart that names it
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
          docker buildx build --push --platform linux/amd64,linux/arm64 --tag "$REGISTRY/userns-guard:$VERSION" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
          helm push "dist/userns-guard-$VERSION.tgz" "oci://$REGISTRY/charts"

  release:
    needs: push
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - name: Create the release
        env:
          GH_TOKEN: ${{ github.token }}
          PRERELEASE: ${{ contains(github.ref_name, '-') }}
        run: >-
          gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes
          --prerelease="$PRERELEASE"
