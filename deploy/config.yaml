# Settings for spotd. Every flag of `spotd --help` is a key here, with _ for -.
# After a change, run: systemctl restart spotd
#
# AWS credentials come from the instance's role, or from AWS_* variables in
# /etc/spotd/environment, which should have mode 0600.

#region: us-east-1
#events_queue: https://sqs.us-east-1.amazonaws.com/123456789012/spotd-events
#prometheus_url: http://127.0.0.1:9090
#metrics_listen: 127.0.0.1:9464

# Root is an admin, and members of the group spotd who have no grant are viewers.
# A user needs to be in that group to open the socket, whatever is granted here.
# The roles are viewer, planner, operator and admin. A selector limits a grant to
# the requests with those labels.
#grants:
#  users: {root: admin}
#  groups: {adm: operator}
#  certificates:
#    deploy.example.com: admin
#    pull-requests.example.com: planner
#    scaler.example.com: {role: operator, selector: team=ci}
