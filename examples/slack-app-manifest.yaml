# At https://api.slack.com/apps choose "Create New App", then "From a manifest". docs/slack.md has the rest.
display_information:
  name: mfd
  description: Follows deploys, and lets you steer them
features:
  bot_user:
    display_name: mfd
oauth_config:
  scopes:
    bot:
      - chat:write
      - channels:history # controls in the threads of public channels
      - groups:history # and of private ones
      - users:read
      - users:read.email # from an author's or an operator's address to a member
settings:
  interactivity:
    is_enabled: true
  socket_mode_enabled: true # buttons, with no server to host
  token_rotation_enabled: false
