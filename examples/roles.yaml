# The least that mfd needs in a namespace. Bind one of the Roles to the identity that the workflow uses.
# Leave out the kinds that you do not deploy. Without `watch`, mfd polls.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mfd-wait
rules:
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets, daemonsets, controllerrevisions]
    verbs: [get, list, watch]
  - apiGroups: [batch]
    resources: [jobs, cronjobs]
    verbs: [get, list, watch]
  - apiGroups: [argoproj.io]
    resources: [rollouts]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods, services, persistentvolumeclaims]
    verbs: [get, list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  # These two explain a verdict.
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mfd-apply-image
rules:
  - apiGroups: [apps]
    resources: [deployments, statefulsets, daemonsets]
    verbs: [get, list, watch, patch]
  - apiGroups: [batch]
    resources: [cronjobs]
    verbs: [get, list, watch, patch]
  - apiGroups: [argoproj.io]
    resources: [rollouts]
    verbs: [get, list, watch, patch]
  - apiGroups: [apps]
    resources: [replicasets, controllerrevisions]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods, events, persistentvolumeclaims]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
---
# For apps too. Secrets hold the release records. Add each further kind that your manifests have.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mfd-apply-manifests
rules:
  - apiGroups: [""]
    resources: [secrets, configmaps, services, serviceaccounts, persistentvolumeclaims, pods]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [apps, batch, autoscaling, policy]
    resources: [deployments, statefulsets, daemonsets, jobs, cronjobs, horizontalpodautoscalers, poddisruptionbudgets]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: ["", apps, discovery.k8s.io]
    resources: [events, replicasets, controllerrevisions, endpointslices]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
---
# For a chart, beside mfd-apply-manifests.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mfd-apply-helm
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update, delete]
---
# In the namespaces of Argo CD's or Flux's resources. Without `patch`, mfd waits for their next poll of git.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mfd-gitops
rules:
  - apiGroups: [argoproj.io, kustomize.toolkit.fluxcd.io, helm.toolkit.fluxcd.io, source.toolkit.fluxcd.io]
    resources: [applications, kustomizations, helmreleases, gitrepositories, ocirepositories]
    verbs: [get, patch]
---
# For checks, beside one of the roles above.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mfd-checks
rules:
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
  # To mask their values in an answer.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
  # Only for `job` and `helm_test`.
  - apiGroups: ["", batch]
    resources: [pods, jobs]
    verbs: [get, list, watch, create, delete]
---
# For a canary, beside mfd-apply-image or mfd-apply-manifests.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mfd-canary
rules:
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [create, patch]
  # Its lease.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, create, patch, delete]
  # Only for `scrape`.
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
  # These two keep a pod from traffic until it has passed its checks.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [services]
    verbs: [list]
---
# Whoever may create pods can use every Secret and service account of the namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: mfd-run
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch]
  # To mask their values in the task's log.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
  # Only for stdin.
  - apiGroups: [""]
    resources: [pods/attach]
    verbs: [get, create]
  # The templates.
  - apiGroups: ["", apps, batch, argoproj.io]
    resources: [podtemplates, deployments, statefulsets, daemonsets, jobs, cronjobs, rollouts]
    verbs: [get]
---
# For DaemonSets only, with a ClusterRoleBinding: lets mfd excuse nodes that join late or go down.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: mfd-nodes
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
