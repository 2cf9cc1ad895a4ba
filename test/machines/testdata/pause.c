// The process that holds a Pod's namespaces.
#include <signal.h>

int main(void) {
	sigset_t end;
	int received;
	sigemptyset(&end);
	sigaddset(&end, SIGTERM);
	sigprocmask(SIG_BLOCK, &end, 0);
	return sigwait(&end, &received);
}
