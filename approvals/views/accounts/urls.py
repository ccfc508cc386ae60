"""URL patterns for sign-in, profiles, people and notification channels."""

from allauth.account import views as allauth_account
from allauth.mfa.base import views as allauth_mfa
from allauth.socialaccount.providers.openid_connect import views as allauth_oidc
from django.urls import path

from approvals.views.accounts import channels, onboarding, people, profile, restore, sso

urlpatterns = [
    # Only these allauth views are routed, so there is no sign-up and no password reset by email.
    path("accounts/login/", allauth_account.login, name="account_login"),
    path("accounts/logout/", allauth_account.logout, name="account_logout"),
    path("accounts/code/", allauth_mfa.authenticate, name="mfa_authenticate"),
    path("accounts/<slug:provider_id>/callback/", allauth_oidc.callback, name="openid_connect_callback"),
    path("accounts/sso/", sso.start_sso_sign_in, name="sso"),
    path("accounts/first/<secret>/", onboarding.create_first_person, name="first_person"),
    path("accounts/join/<secret>/", onboarding.accept_invitation, name="accept_invitation"),
    path("accounts/restored/", restore.confirm_restore, name="confirm_restore"),
    path("accounts/restored/<secret>/", restore.open_confirmation_link, name="confirmation_link"),
    path("account/", profile.edit_notification_settings, name="account"),
    path("account/password/", profile.change_password, name="password"),
    path("account/two-step/", profile.edit_totp_settings, name="totp"),
    path("account/tokens/", profile.list_or_create_tokens, name="tokens"),
    path("account/tokens/<int:token_id>/revoke/", profile.revoke_token, name="revoke_token"),
    path("people/", people.list_people, name="people"),
    path("people/invite/", people.invite_person, name="invite"),
    path("people/two-step/", people.set_totp_requirement, name="require_totp"),
    path("people/<int:person_id>/", people.edit_person, name="person"),
    path("people/<int:person_id>/<slug:action_name>/", people.apply_person_action, name="person_action"),
    path("channels/", channels.list_channels, name="channels"),
    path("channels/chat/", channels.edit_channel, {"kind": "chat"}, name="new_chat"),
    path("channels/webhook/", channels.edit_channel, {"kind": "webhook"}, name="new_webhook"),
    path("channels/test/", channels.send_test_message, name="test_email"),
    path("channels/<int:channel_id>/", channels.edit_channel, name="channel"),
    path("channels/<int:channel_id>/test/", channels.send_test_message, name="test_channel"),
    path("channels/<int:channel_id>/remove/", channels.delete_channel, name="remove_channel"),
    path("channels/messages/<uuid:message_id>/", channels.resend_message, name="resend_message"),
]
