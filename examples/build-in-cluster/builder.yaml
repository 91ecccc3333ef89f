# Apply this once, in a namespace whose Pod Security level is `privileged`: rootless BuildKit needs the two Unconfined profiles.
# The registry's login is a Secret beside it:
#   kubectl -n builds create secret docker-registry registry --docker-server=ghcr.io --docker-username=… --docker-password=…
apiVersion: v1
kind: PodTemplate
metadata:
  name: builder
template:
  spec:
    automountServiceAccountToken: false
    securityContext:
      runAsNonRoot: true
      runAsUser: 1000
      runAsGroup: 1000
      fsGroup: 1000
    containers:
      - name: build
        image: moby/buildkit:rootless # pin it by digest
        # gzip's checksum fails an archive that was cut short, before anything is pushed.
        command:
          - sh
          - -ec
          - |
            cat >/workspace/source.tar.gz
            gzip -t /workspace/source.tar.gz
            mkdir /workspace/source
            tar -xzf /workspace/source.tar.gz -C /workspace/source
            exec buildctl-daemonless.sh build --progress plain --frontend dockerfile.v0 \
              --local context=/workspace/source --local dockerfile=/workspace/source \
              --output "type=image,name=$IMAGE,push=true"
        env:
          - {name: BUILDKITD_FLAGS, value: --oci-worker-no-process-sandbox}
          - {name: DOCKER_CONFIG, value: /registry}
        securityContext:
          seccompProfile: {type: Unconfined}
          appArmorProfile: {type: Unconfined}
        resources:
          requests: {cpu: 500m, memory: 512Mi}
          limits: {memory: 4Gi}
        volumeMounts:
          - {name: workspace, mountPath: /workspace}
          - {name: state, mountPath: /home/user/.local/share/buildkit}
          - {name: registry, mountPath: /registry, readOnly: true}
    volumes:
      - {name: workspace, emptyDir: {}}
      - {name: state, emptyDir: {}}
      - name: registry
        secret:
          secretName: registry
          items: [{key: .dockerconfigjson, path: config.json}]
