# For a checkout of Lightning at 7f0c3436cd. Its standalone tests start their other ranks by repeating sys.argv.
setup: pip install . -r requirements/fabric/test.txt

targets:
  cpu: {runs-on: ubuntu-latest, devices: 4}

suites:
  fabric:
    working-directory: tests
    pytest: >-
      tests_fabric/test_fabric.py tests_fabric/test_connector.py tests_fabric/test_cli.py
      tests_fabric/plugins/environments tests_fabric/strategies/launchers/test_subprocess_script.py
      tests_fabric/strategies/test_ddp.py tests_fabric/utilities/test_seed.py
      tests_fabric/utilities/test_device_parser.py tests_fabric/accelerators
    nproc: 2
  standalone:
    working-directory: tests
    pytest: tests_fabric/strategies/test_ddp_integration.py
    nproc: 2
    isolate: test
    env: {PL_RUN_STANDALONE_TESTS: "1"}
