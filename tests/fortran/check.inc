! Ends the test with a message unless a rule holds. This is valid in both source forms.
      subroutine check(holds, rule)
        logical, intent(in) :: holds
        character(*), intent(in) :: rule
        if (holds) return
        print '(2a)', 'this does not hold: ', rule
        error stop 1
      end subroutine
