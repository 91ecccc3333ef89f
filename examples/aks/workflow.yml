# Deploys the commit's image, which is already pushed, to AKS with no stored secret.
# The cluster uses Microsoft Entra ID, and the application has a federated credential for this branch.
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
      - uses: azure/login@v2
        with:
          client-id: ${{ vars.AZURE_CLIENT_ID }}
          tenant-id: ${{ vars.AZURE_TENANT_ID }}
          subscription-id: ${{ vars.AZURE_SUBSCRIPTION_ID }}
      - run: az aks get-credentials --resource-group shop --name prod --file "$RUNNER_TEMP/kubeconfig"
      - uses: org/mfd-action@v1
        with:
          kubeconfig: ${{ runner.temp }}/kubeconfig
          azure-client-id: ${{ vars.AZURE_CLIENT_ID }}
          azure-tenant-id: ${{ vars.AZURE_TENANT_ID }}
