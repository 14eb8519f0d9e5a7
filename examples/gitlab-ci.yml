# A job for .gitlab-ci.yml. Set the CI variable OPCHECK_SOURCE to where pip finds opcheck: a wheel,
# a folder, or git+https://HOST/OWNER/opcheck@TAG.
opcheck:
  image: python:3.12
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    GIT_DEPTH: "0"
  before_script:
    - python -m pip install --quiet "$OPCHECK_SOURCE"
  script:
    # The description stays a quoted variable, so the shell never reads it as code.
    - |
      status=0
      printf '%s\n' "$CI_MERGE_REQUEST_DESCRIPTION" |
        opcheck gate --base "${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-$CI_MERGE_REQUEST_DIFF_BASE_SHA}" \
          --pr-body - --format json --output opcheck-reports/gate.json || status=$?
      opcheck report opcheck-reports/gate.json || true
      opcheck report opcheck-reports/gate.json --format junit --output opcheck-reports/junit.xml || true
      exit "$status"
  artifacts:
    when: always
    paths: [opcheck-reports]
    reports:
      junit: opcheck-reports/junit.xml
