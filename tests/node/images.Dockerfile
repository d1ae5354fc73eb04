# The images with an ID that no default user namespace can map. Build each target as TARGET:test.
ARG BASE_IMAGE=busybox:1.37.0-musl

FROM ${BASE_IMAGE} AS user-100000
USER 100000

FROM ${BASE_IMAGE} AS named-100000
RUN echo 'app:x:100000:1000::/:/bin/sh' >>/etc/passwd
USER app

FROM ${BASE_IMAGE} AS group-100000
RUN echo 'app:x:1000:1000::/:/bin/sh' >>/etc/passwd && printf 'app:x:1000:\nbig:x:100000:app\n' >>/etc/group
USER app
