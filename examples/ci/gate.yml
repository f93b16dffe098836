# Gates each pull request against its base branch. The runner keeps no state.
# Copy this to .github/workflows/, and adjust the paths of plan.yaml and cases.csv, and the key's name.
name: Gate

on: pull_request

permissions:
  contents: read
  pull-requests: write

jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.14"
      # It names eval-pipeline, and whatever your Python targets import.
      - run: pip install -r requirements.txt

      # The cases and the gate's settings are the base branch's, so a change cannot loosen its own test.
      - name: Fetch the base branch
        env:
          BASE_REF: ${{ github.base_ref }}
        run: |
          git fetch --no-tags --depth=1 origin "+refs/heads/$BASE_REF:refs/remotes/origin/$BASE_REF"
          base="refs/remotes/origin/$BASE_REF"
          git show "$base:./cases.csv" > "$RUNNER_TEMP/cases.csv"
          # If the base branch has no settings file, the defaults apply.
          if git cat-file -e "$base:./evalpipe.yaml" 2> /dev/null; then
            git show "$base:./evalpipe.yaml" > "$RUNNER_TEMP/evalpipe.yaml"
          fi

      - name: Gate
        env:
          BASE_REF: ${{ github.base_ref }}
          EVALPIPE_SETTINGS: ${{ runner.temp }}/evalpipe.yaml
          MY_API_KEY: ${{ secrets.MY_API_KEY }}
        run: >-
          evalpipe gate plan.yaml --against-ref "refs/remotes/origin/$BASE_REF"
          --set "$RUNNER_TEMP/cases.csv" --markdown --junit gate.xml > gate.md

      - name: Comment
        if: ${{ !cancelled() }}
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.number }}
        run: |
          if [ -s gate.md ]; then
            cat gate.md >> "$GITHUB_STEP_SUMMARY"
            gh pr comment "$NUMBER" --body-file gate.md
          fi

      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: gate
          path: gate.xml
