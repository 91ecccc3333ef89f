# Deploys the commit's image, which is already pushed, to EKS with no stored secret.
# The role trusts GitHub's OIDC provider, may describe the cluster, and has an access entry in it.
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
      - uses: aws-actions/configure-aws-credentials@v5
        with:
          role-to-assume: ${{ vars.AWS_ROLE_ARN }}
          aws-region: eu-west-1
      - run: aws eks update-kubeconfig --name prod --kubeconfig "$RUNNER_TEMP/kubeconfig"
      - uses: org/mfd-action@v1
        with:
          kubeconfig: ${{ runner.temp }}/kubeconfig
          aws-role-arn: ${{ vars.AWS_ROLE_ARN }} # lets mfd renew its keys during a long wait
