# The same image as `make image`, for those who build with Docker. From the repository's root:
#   docker build -f images/Dockerfile -t meshwait .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
ARG TARGETARCH
ARG VERSION=dev
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN make rootfs ARCH=$TARGETARCH VERSION=$VERSION && mkdir /rootfs && tar -xpf dist/rootfs-$TARGETARCH.tar -C /rootfs

FROM scratch
COPY --from=build /rootfs /
ENV PATH=/bin
ENTRYPOINT ["argoexec"]
