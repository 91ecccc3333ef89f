# Deploys the commit's image, which is already pushed, to GKE with no stored secret.
# The provider trusts this repository, which may act as the service account.
name: Deploy
on:
  push:
    branches: [main]
permissions: {}
jobs:
  deploy:
    runs-on: ubuntu-latest
    permissions:
      contents: write # the deploy tags
      checks: write
      deployments: write
      id-token: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: google-github-actions/auth@v3
        with:
          workload_identity_provider: ${{ vars.GCP_PROVIDER }}
          service_account: ${{ vars.GCP_SERVICE_ACCOUNT }}
      # Writes a kubeconfig to the workspace, and sets KUBECONFIG. mfd replaces its token with ones that it renews.
      - uses: google-github-actions/get-gke-credentials@v3
        with:
          cluster_name: prod
          location: europe-west1
      - uses: org/mfd-action@v1
        with:
          gcp-workload-identity-provider: ${{ vars.GCP_PROVIDER }}
          gcp-service-account: ${{ vars.GCP_SERVICE_ACCOUNT }}
