# Paste this at https://api.slack.com/apps, under "Create New App", "From a manifest".
display_information:
  name: Agent
features:
  app_home:
    messages_tab_enabled: true
    messages_tab_read_only_enabled: false
  bot_user:
    display_name: agent
    always_online: true
oauth_config:
  scopes:
    bot:
      - app_mentions:read
      - channels:history
      - chat:write
      - files:read
      - files:write
      - groups:history
      - im:history
      - mpim:history
      - reactions:write
      - users:read
settings:
  event_subscriptions:
    # After the first deploy, replace this with the function's URL followed by /events.
    request_url: https://function.invalid/events
    bot_events:
      - app_mention
      - message.im
  socket_mode_enabled: false
  token_rotation_enabled: false
